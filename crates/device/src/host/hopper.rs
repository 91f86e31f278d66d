//! The emulator has no `wgmma`, and the runtime never asks it for one. See `ptx/hopper.rs`.

pub(crate) const IS_PRESENT: bool = false;

#[derive(Clone, Copy)]
pub(crate) struct Barrier(pub u32);

macro_rules! absent {
    ($($name:ident($($parameter:tt)*);)*) => {$(
        pub(crate) unsafe fn $name($($parameter)*) {
            unreachable!("only Hopper has this instruction")
        }
    )*};
}

impl Barrier {
    absent! {
        open(self, _: u32);
        expect(self, _: u32);
        arrive_if(self, _: bool);
        wait(self, _: u32);
    }
}

absent! {
    give_up_registers();
    take_registers();
    start_box(_: u64, _: (u32, u32), _: u32, _: Barrier);
    start_step(_: bool, _: &mut [f32; 128], _: u32, _: u32);
    finish_steps(_: &mut [f32; 128]);
}
