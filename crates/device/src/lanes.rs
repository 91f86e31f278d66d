//! Exchanges among some of the lanes of a warp.

use crate::{Element, Integer, arch::sync, warp};

/// Some lanes of a warp: bit `n` of the mask stands for lane `n`.
///
/// # Safety
/// Each of its `unsafe` methods waits for these lanes. The caller must be one of them, and all of
/// them that have not returned must call the same method with the same mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes(pub u32);

/// The lane that a shuffle takes its value from, within the caller's group of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This lane of the group, modulo the group's width.
    Lane(u32),
    /// The lane this many before the caller's, modulo 32.
    Up(u32),
    /// The lane this many after the caller's, modulo 32.
    Down(u32),
    /// The caller's lane XOR this, modulo 32. It may lie in an earlier group.
    Xor(u32),
}

/// How [`Lanes::reduce`] combines values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Reduction {
    /// The sum wraps.
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

impl Source {
    /// The lane that `lane` reads in groups of `width`, unless it is outside the group.
    #[doc(hidden)]
    #[inline(always)]
    pub fn locate(self, lane: u32, width: u32) -> Option<u32> {
        let first = lane - lane % width;
        let source = match self {
            Self::Lane(index) => first + index % width,
            Self::Up(delta) => lane.checked_sub(delta % 32).filter(|&source| source >= first)?,
            Self::Down(delta) => lane + delta % 32,
            Self::Xor(mask) => lane ^ (mask % 32),
        };
        (source < first + width).then_some(source)
    }
}

#[allow(clippy::missing_safety_doc, reason = "the type states the one condition")]
impl Lanes {
    /// The whole warp.
    pub const ALL: Self = Self(u32::MAX);

    /// The lanes that run this call together with the caller.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub fn active() -> Self {
        Self(sync::active_lanes())
    }

    /// Waits for the lanes, and makes their earlier writes visible to this thread.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn sync(self) {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { sync::lanes_barrier(self.0) }
    }

    /// The `value` of the lane `source`, in groups of `width` lanes. It is the caller's own if the
    /// source is outside the group, and arbitrary if the source does not take part.
    ///
    /// # Panics
    /// Unless `width` is a power of two, and at most 32.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn shuffle<T: Element>(self, value: T, source: Source, width: u32) -> T {
        assert!(
            width.is_power_of_two() && width <= 32,
            "a shuffle's width is 1, 2, 4, 8, 16 or 32"
        );
        let raw = value.to_raw();
        // SAFETY: the caller's: the lanes arrive.
        unsafe {
            let low = sync::shuffle_among(self.0, raw as u32, source, width);
            let high = match size_of::<T>() {
                8 => sync::shuffle_among(self.0, (raw >> 32) as u32, source, width),
                _ => 0,
            };
            T::from_raw(u64::from(high) << 32 | u64::from(low))
        }
    }

    /// The lanes whose `vote` is true.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn ballot(self, vote: bool) -> Self {
        // SAFETY: the caller's: the lanes arrive.
        Self(unsafe { sync::ballot(self.0, vote) })
    }

    /// Whether any lane's `vote` is true.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn any(self, vote: bool) -> bool {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { self.ballot(vote).0 != 0 }
    }

    /// Whether every lane's `vote` is true.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn all(self, vote: bool) -> bool {
        // SAFETY: the caller's: the lanes arrive.
        unsafe { !self.any(!vote) }
    }

    /// The lanes whose `value` has the same bits as the caller's.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn matching<T: Element>(self, value: T) -> Self {
        let raw = value.to_raw();
        // SAFETY: the caller's: the lanes arrive.
        unsafe {
            let low = sync::matching(self.0, raw as u32);
            Self(match size_of::<T>() {
                8 => low & sync::matching(self.0, (raw >> 32) as u32),
                _ => low,
            })
        }
    }

    /// The lanes' values, combined. For 32 bits it is one instruction from `sm_80` on.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn reduce<T: Integer>(self, value: T, reduction: Reduction) -> T {
        #[cfg(all(target_arch = "nvptx64", kfuse_sm80))]
        if size_of::<T>() == 4 {
            let how = (reduction, T::NUMBER == crate::atomic::Number::I32);
            // SAFETY: the caller's: the lanes arrive.
            return T::from_raw(unsafe { sync::reduce(self.0, value.to_raw() as u32, how) }.into());
        }
        let combine = |a: T, b: T| match reduction {
            Reduction::Add => T::from_raw(a.to_raw().wrapping_add(b.to_raw())),
            Reduction::Min => a.min(b),
            Reduction::Max => a.max(b),
            Reduction::And => T::from_raw(a.to_raw() & b.to_raw()),
            Reduction::Or => T::from_raw(a.to_raw() | b.to_raw()),
            Reduction::Xor => T::from_raw(a.to_raw() ^ b.to_raw()),
        };
        // SAFETY: the caller's: the lanes arrive. All see one ballot, and so make the same shuffles.
        unsafe {
            let (mut present, mut total) = (self.ballot(true).0, value);
            if present == u32::MAX {
                for step in 0..5 {
                    total = combine(total, self.shuffle(total, Source::Xor(1 << step), 32));
                }
                return total;
            }
            while present != 0 {
                let lane = present.trailing_zeros();
                let other = self.shuffle(value, Source::Lane(lane), 32);
                total = if lane == warp::lane_id() { total } else { combine(total, other) };
                present &= present - 1;
            }
            total
        }
    }
}
