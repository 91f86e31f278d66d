//! The four networks, with timm's names for their layers.

use clap::ValueEnum;
use kfuse::{Float, Result};

use super::layers::{
    Activation::{self, Identity, Relu, Relu6, Silu},
    Filter, Image, Net,
};

pub(super) const CLASSES: usize = 1000;

/// One of the study's image models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Model {
    Resnet18,
    Resnet50,
    MobilenetV2,
    EfficientnetB0,
}

/// A stage of inverted residuals: its expansion, channels, blocks, first stride and filter size.
type Stage = [usize; 5];

#[rustfmt::skip]
const MOBILENET_V2: [Stage; 7] = [
    [1, 16, 1, 1, 3], [6, 24, 2, 2, 3], [6, 32, 3, 2, 3], [6, 64, 4, 2, 3],
    [6, 96, 3, 1, 3], [6, 160, 3, 2, 3], [6, 320, 1, 1, 3],
];
#[rustfmt::skip]
const EFFICIENTNET_B0: [Stage; 7] = [
    [1, 16, 1, 1, 3], [6, 24, 2, 2, 3], [6, 40, 2, 2, 5], [6, 80, 3, 2, 3],
    [6, 112, 3, 1, 5], [6, 192, 4, 2, 5], [6, 320, 1, 1, 3],
];

impl Model {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Where its usual weights are on the Hugging Face hub, and the share of a picture that they see.
    pub fn checkpoint(self) -> (&'static str, f64) {
        match self {
            Self::Resnet18 => ("timm/resnet18.a1_in1k", 0.95),
            Self::Resnet50 => ("timm/resnet50.a1_in1k", 0.95),
            Self::MobilenetV2 => ("timm/mobilenetv2_100.ra_in1k", 0.875),
            Self::EfficientnetB0 => ("timm/efficientnet_b0.ra_in1k", 0.875),
        }
    }

    /// The logits of the images `x`.
    pub fn forward<T: Float>(self, net: &mut Net<T>, x: &Image<T>) -> Result<Image<T>> {
        match self {
            Self::Resnet18 => resnet(net, x, [2, 2, 2, 2], basic_block),
            Self::Resnet50 => resnet(net, x, [3, 4, 6, 3], bottleneck),
            Self::MobilenetV2 => mobile(net, x, MOBILENET_V2, Relu6),
            Self::EfficientnetB0 => mobile(net, x, EFFICIENTNET_B0, Silu),
        }
    }
}

type Block<T> = fn(&mut Net<T>, &str, &Image<T>, usize, usize) -> Result<Image<T>>;

fn resnet<T: Float>(
    net: &mut Net<T>,
    x: &Image<T>,
    depths: [usize; 4],
    block: Block<T>,
) -> Result<Image<T>> {
    let x = net.conv(x, Filter::new("", "conv1", "bn1", 7, 2), 64, Relu, None)?;
    let mut x = net.max_pool("maxpool", &x)?;
    for (stage, depth) in depths.into_iter().enumerate() {
        for index in 0..depth {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            x = block(net, &format!("layer{}.{index}.", stage + 1), &x, 64 << stage, stride)?;
        }
    }
    let pooled = net.mean("global_pool", &x)?;
    net.linear("fc", &pooled, CLASSES)
}

fn basic_block<T: Float>(
    net: &mut Net<T>,
    at: &str,
    x: &Image<T>,
    width: usize,
    stride: usize,
) -> Result<Image<T>> {
    let shortcut = shortcut(net, at, x, width, stride)?;
    let y = net.conv(x, Filter::new(at, "conv1", "bn1", 3, stride), width, Relu, None)?;
    net.conv(&y, Filter::new(at, "conv2", "bn2", 3, 1), width, Relu, Some(&shortcut))
}

fn bottleneck<T: Float>(
    net: &mut Net<T>,
    at: &str,
    x: &Image<T>,
    width: usize,
    stride: usize,
) -> Result<Image<T>> {
    let shortcut = shortcut(net, at, x, 4 * width, stride)?;
    let y = net.conv(x, Filter::new(at, "conv1", "bn1", 1, 1), width, Relu, None)?;
    let y = net.conv(&y, Filter::new(at, "conv2", "bn2", 3, stride), width, Relu, None)?;
    net.conv(&y, Filter::new(at, "conv3", "bn3", 1, 1), 4 * width, Relu, Some(&shortcut))
}

fn shortcut<T: Float>(
    net: &mut Net<T>,
    at: &str,
    x: &Image<T>,
    channels: usize,
    stride: usize,
) -> Result<Image<T>> {
    if stride == 1 && x.channels == channels {
        return Ok(x.clone());
    }
    let filter = Filter::new(at, "downsample.0", "downsample.1", 1, stride);
    net.conv(x, filter, channels, Identity, None)
}

/// MobileNetV2; or, with SiLU, EfficientNet, whose blocks also squeeze and excite.
fn mobile<T: Float>(
    net: &mut Net<T>,
    x: &Image<T>,
    stages: [Stage; 7],
    activation: Activation,
) -> Result<Image<T>> {
    let mut x = net.conv(x, Filter::new("", "conv_stem", "bn1", 3, 2), 32, activation, None)?;
    for (stage, [expansion, channels, depth, stride, size]) in stages.into_iter().enumerate() {
        for index in 0..depth {
            let (at, stride) =
                (&format!("blocks.{stage}.{index}."), if index == 0 { stride } else { 1 });
            let (mut y, mut names) = (x.clone(), ["bn1", "conv_pw", "bn2"]);
            if expansion > 1 {
                let filter = Filter::new(at, "conv_pw", "bn1", 1, 1);
                y = net.conv(&x, filter, expansion * x.channels, activation, None)?;
                names = ["bn2", "conv_pwl", "bn3"];
            }
            y =
                net.depthwise(&y, Filter::new(at, "conv_dw", names[0], size, stride), activation)?;
            if activation == Silu {
                y = net.squeeze_and_excite(&format!("{at}se"), &y, x.channels / 4)?;
            }
            let (filter, residual) = (Filter::new(at, names[1], names[2], 1, 1), index > 0);
            x = net.conv(&y, filter, channels, Identity, residual.then_some(&x))?;
        }
    }
    let x = net.conv(&x, Filter::new("", "conv_head", "bn2", 1, 1), 1280, activation, None)?;
    let pooled = net.mean("global_pool", &x)?;
    net.linear("classifier", &pooled, CLASSES)
}
