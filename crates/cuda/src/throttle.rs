//! Asks the driver whether it is holding a card's clocks down.

use kfuse_runtime::{
    gpu::{Throttle, ThrottleSource},
    inventory,
};
use nvml_wrapper::{Nvml, bitmasks::device::ThrottleReasons as Why};

inventory::submit!(ThrottleSource(watch));

fn watch(bus_id: &str) -> Option<Throttle> {
    let library = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok()?;
    let bus_id = bus_id.to_owned();
    let limits = Why::SW_POWER_CAP
        | Why::HW_SLOWDOWN
        | Why::SW_THERMAL_SLOWDOWN
        | Why::HW_THERMAL_SLOWDOWN
        | Why::HW_POWER_BRAKE_SLOWDOWN;
    Some(Box::new(move || {
        let card = library.device_by_pci_bus_id(bus_id.as_str());
        card.and_then(|card| card.current_throttle_reasons())
            .is_ok_and(|why| why.intersects(limits))
    }))
}
