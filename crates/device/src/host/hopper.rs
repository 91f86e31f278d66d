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
    prefetch(_: u64);
    prefetch_map(_: u64);
    start_pixels(_: [u32; 4], _: [u32; 2], _: u32, _: Barrier);
    start_filters(_: [u32; 3], _: u32, _: Barrier);
}

pub trait Sums {
    unsafe fn start_step(&mut self, _: bool, _: u32, _: u32) {
        unreachable!("only Hopper has this instruction")
    }

    unsafe fn finish_steps(&mut self) {}
}

impl<const COUNT: usize> Sums for [[f32; 8]; COUNT] {}
