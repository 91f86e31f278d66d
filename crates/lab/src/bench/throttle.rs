//! Asks the driver whether it is holding the card's clocks down.

use kfuse_runtime::Device;

pub(crate) struct Throttle {
    #[cfg(feature = "cuda")]
    card: Option<(nvml_wrapper::Nvml, String)>,
}

impl Throttle {
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn new(device: &Device) -> Self {
        Self {
            #[cfg(feature = "cuda")]
            card: device.info().bus_id.clone().and_then(|bus_id| {
                let library =
                    nvml_wrapper::Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init();
                Some((library.ok()?, bus_id))
            }),
        }
    }

    /// Whether power or heat limits the clocks now; false where that cannot be known.
    pub fn is_active(&self) -> bool {
        #[cfg(feature = "cuda")]
        if let Some((library, bus_id)) = &self.card {
            use nvml_wrapper::bitmasks::device::ThrottleReasons as Why;
            let limits = Why::SW_POWER_CAP
                | Why::HW_SLOWDOWN
                | Why::SW_THERMAL_SLOWDOWN
                | Why::HW_THERMAL_SLOWDOWN
                | Why::HW_POWER_BRAKE_SLOWDOWN;
            let reasons = library
                .device_by_pci_bus_id(bus_id.as_str())
                .and_then(|card| card.current_throttle_reasons());
            return reasons.is_ok_and(|reasons| reasons.intersects(limits));
        }
        false
    }
}
