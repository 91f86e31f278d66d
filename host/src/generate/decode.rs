//! Takes the prompts in, and draws their answers.

use std::{
    io::{self, Write},
    time::Instant,
};

use kfuse::{Backend, Device, Float, Result, Tensor, lab::write_floats};
use kfuse_kernels::{language::advance, sample};

use super::{
    Answer, Options, Report,
    config::Config,
    llama::{self, Llama, Setup},
    source::Source,
    text::{self, Text},
    weights::Weights,
};
use crate::{bad_input, ensure_room};

/// The tokens of a prompt that one call takes in, which bounds the temporaries.
const CHUNK: usize = 2048;

/// For `--logits`, each sequence's so far.
type Kept = Vec<Vec<f32>>;

impl Options {
    /// An answer with no text yet, once `prompt` is known to fit the model.
    fn begin(&self, prompt: &str, text: &Text, config: &Config) -> Result<Answer> {
        let (tokens, context) = (text.encode(prompt)?, config.context());
        let fault = match tokens.len() {
            0 => "a prompt has no tokens: give some text".into(),
            count if count >= context => format!("a prompt has {count} tokens, and the model's context is {context}, with its answer: shorten it"),
            _ if tokens.iter().any(|&it| it as usize >= config.vocabulary) => "the tokenizer gives a token that the model lacks: use the model's own tokenizer.json".into(),
            _ => return Ok(Answer { prompt: prompt.into(), prompt_tokens: tokens, ..Answer::default() }),
        };
        Err(bad_input(fault))
    }

    pub(super) fn generate<T: Float>(&self, device: &Device) -> Result<Report> {
        let source = Source(self.model.clone());
        let (config, text) = (Config::read(&source)?, Text::read(&source, self.raw)?);
        let answers = self.prompt.iter().map(|it| self.begin(it, &text, &config));
        let mut answers = answers.collect::<Result<Vec<_>>>()?;
        let (batch, longest) =
            (answers.len(), answers.iter().map(|it| it.prompt_tokens.len()).max().unwrap_or(0));
        let setup = Setup {
            batch,
            slots: (longest + self.max_tokens as usize).min(config.context()),
            most_tokens: longest.min(CHUNK).max(batch),
            plan: self.plan,
            is_int4: self.quantize.is_some(),
        };
        llama::ensure_fit::<T>(device, &config, setup)?;
        let mut kept = Kept::new();
        if self.logits.is_some() {
            ensure_room(8 * batch * setup.slots * config.vocabulary, "the logits")?;
            kept.resize(batch, Vec::new());
        }
        let copy_rate = copy_rate(device)?;
        let mut model = Llama::<T>::load(device, &config, &Weights::open(&source)?, setup)?;

        let top_k = match self.top_k {
            _ if self.temperature == 0.0 => 1,
            0 => config.vocabulary as u32,
            some => some.min(config.vocabulary as u32),
        };
        let draw = |device: &Device, logits: &Tensor<f32>, seed: &Tensor<u64>| {
            sample::call(logits, self.temperature, top_k, self.top_p, seed)
                .plan(self.plan)
                .run(device)
        };
        // Neighbouring seeds must not share their later steps' numbers.
        let seed_at = |step: usize| {
            [self.seed.wrapping_add((step as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))]
        };
        let mut seed = Tensor::from_slice(device, &[], &seed_at(0))?;

        let began = Instant::now();
        let mut logits = Tensor::zeros(device, &[batch, 1, config.vocabulary])?;
        for (sequence, answer) in answers.iter().enumerate() {
            let last = take_in(
                device,
                &mut model,
                sequence,
                &answer.prompt_tokens,
                kept.get_mut(sequence),
            )?;
            device.copy(&last, logits.view_mut().slice(0, sequence..=sequence)?)?;
        }
        let mut drawn = draw(device, &logits, &seed)?.to_vec()?;
        let prompt_seconds = began.elapsed().as_secs_f64();

        let mut tokens = Tensor::from_slice(
            device,
            &[batch],
            &Vec::from_iter(drawn.iter().map(|&it| it as u32)),
        )?;
        let lengths = Vec::from_iter(answers.iter().map(|it| it.prompt_tokens.len() as i32));
        let mut start = Tensor::from_slice(device, &[batch], &lengths)?;
        let (graph, (logits, next)) = device.capture(|device| {
            let x = model.forward(device, 0, tokens.view().reshape(&[batch, 1])?, &start)?;
            let logits = model.logits(device, x.view())?;
            let next = draw(device, &logits, &seed)?;
            advance::call(next.view().reshape(&[batch])?, &mut tokens, &mut start)
                .plan(self.plan)
                .run(device)?;
            Ok((logits, next))
        })?;
        let mut streams: Vec<_> = answers.iter().map(|it| text.stream(&it.prompt_tokens)).collect();
        let is_open = |it: &Answer| {
            !it.is_finished
                && it.tokens.len() < self.max_tokens as usize
                && it.prompt_tokens.len() + it.tokens.len() < config.context()
        };
        let mut start_step = |step: usize| {
            if top_k > 1 {
                seed.write(&seed_at(step))?;
            }
            graph.replay()
        };
        let (began, mut steps) = (Instant::now(), 0);
        loop {
            let open = Vec::from_iter((0..batch).filter(|&it| is_open(&answers[it])));
            for &sequence in &open {
                let (answer, token) = (&mut answers[sequence], drawn[sequence] as u32);
                answer.tokens.push(token);
                answer.is_finished = config.stops.contains(&token);
            }
            // A GPU works on the next token while the host turns this one into text.
            let is_started = device.backend() == Backend::Cuda && answers.iter().any(is_open);
            if is_started {
                start_step(steps + 1)?;
            }
            let mut pieces = String::new();
            for &sequence in &open {
                let piece = streams[sequence].step(&[drawn[sequence] as u32]);
                pieces = piece.map_err(text::failure)?.unwrap_or_default();
                answers[sequence].text += &pieces;
            }
            // A reader that has seen enough ends the text.
            let mut out = io::stdout();
            answers[0].is_finished |= batch == 1
                && !self.json
                && write!(out, "{pieces}").and_then(|()| out.flush()).is_err();
            if !answers.iter().any(is_open) {
                break;
            }
            steps += 1;
            if !is_started {
                start_step(steps)?;
            }
            drawn = next.to_vec()?;
            for (sequence, kept) in kept.iter_mut().enumerate().filter(|it| is_open(&answers[it.0]))
            {
                kept.extend(logits.view().slice(0, sequence..=sequence)?.to_vec()?);
            }
        }
        let (seconds, later) = (
            began.elapsed().as_secs_f64(),
            answers.iter().map(|it| it.tokens.len() - 1).sum::<usize>(),
        );
        self.save(&kept, config.vocabulary)?;
        let rate = |amount: f64| (steps > 0).then(|| amount / seconds);
        let bytes = steps as f64 * llama::multiplied_bytes::<T>(&config, setup.is_int4);
        Ok(Report {
            device: device.info().name.clone(),
            precision: T::DTYPE.to_string(),
            prompts: answers,
            prompt_seconds,
            tokens_per_second: rate(later as f64),
            weight_gb_per_second: rate(bytes / 1e9),
            copy_share: rate(bytes / copy_rate),
            launches_per_token: graph.launches(),
        })
    }

    fn save(&self, kept: &Kept, vocabulary: usize) -> Result<()> {
        let Some(path) = &self.logits else { return Ok(()) };
        let heads = Vec::from_iter(
            kept.iter()
                .enumerate()
                .map(|(at, it)| (at.to_string(), [it.len() / vocabulary, vocabulary])),
        );
        let arrays = heads
            .iter()
            .zip(kept)
            .map(|((name, shape), logits)| (&**name, &shape[..], &logits[..]));
        write_floats(path, &arrays.collect::<Vec<_>>())
    }
}

/// Takes in one sequence's prompt, and gives the logits after it. In a batch, its products would have more
/// rows, and so another order of sums.
fn take_in<T: Float>(
    device: &Device,
    model: &mut Llama<T>,
    sequence: usize,
    prompt: &[u32],
    mut kept: Option<&mut Vec<f32>>,
) -> Result<Tensor<f32>> {
    let mut last = None;
    for (start, chunk) in (0..).step_by(CHUNK).zip(prompt.chunks(CHUNK)) {
        let tokens = Tensor::from_slice(device, &[1, chunk.len()], chunk)?;
        let x = model.forward(
            device,
            sequence,
            tokens.view(),
            &Tensor::from_slice(device, &[1], &[start])?,
        )?;
        if let Some(kept) = &mut kept {
            kept.extend(model.logits(device, x.view())?.to_vec()?);
        }
        last = Some(x);
    }
    let x = last.expect("a prompt has a token");
    model.logits(device, x.view().slice(1, x.shape()[1] - 1..)?)
}

/// The bytes that a copy reads and writes in a second, between arrays that no cache holds.
fn copy_rate(device: &Device) -> Result<f64> {
    let (bytes, copies) =
        if device.backend() == Backend::Cuda { (256 << 20, 16) } else { (64 << 20, 1) };
    let (from, mut to) = (Tensor::<u8>::zeros(device, &[bytes])?, Tensor::zeros(device, &[bytes])?);
    let mut time = |copies: usize| {
        let began = Instant::now();
        (0..copies).try_for_each(|_| device.copy(&from, &mut to))?;
        device.synchronize().map(|()| began.elapsed().as_secs_f64())
    };
    time(1)?;
    Ok((2 * bytes * copies) as f64 / time(copies)?)
}
