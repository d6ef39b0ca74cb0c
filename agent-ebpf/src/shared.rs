//! Access to values in maps, which the agent and programs on other CPUs may write at any time.
//!
//! A lookup returns a [`Shared`] pointer instead of a reference. Its integers are read and written
//! one at a time, so the worst result of a race is a stale number.

use core::cell::UnsafeCell;

use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, PerCpuHashMap};

use crate::kernel::Plain;

/// A part of a shared value, such as `field!(known.version)` or `field!(tally.results[0])`.
macro_rules! field {
    ($shared:ident $($path:tt)+) => {
        // SAFETY: a part of a value in a map is in that map too.
        unsafe { $crate::shared::Shared::new(&raw mut (*$shared.as_ptr())$($path)+) }
    };
}

/// A value in a map. The kernel keeps its memory valid until this run of the program ends.
pub struct Shared<T>(*mut T);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    ///
    /// `value` must point to a `T` in a map.
    #[inline(always)]
    pub unsafe fn new(value: *mut T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        self.0
    }

    /// # Safety
    ///
    /// This run of the program must hold no other reference to the value. The value must belong to
    /// this thread or this CPU, or else consist of integers whose concurrent change the caller
    /// tolerates.
    #[inline(always)]
    pub unsafe fn borrow<'a>(self) -> &'a mut T {
        // SAFETY: the caller guarantees the conditions above.
        unsafe { &mut *self.0 }
    }
}

impl<T: Plain> Shared<T> {
    #[inline(always)]
    pub fn get(self) -> T {
        // SAFETY: the pointer is valid, and any bytes are a `T`.
        unsafe { self.0.read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, value: T) {
        // SAFETY: the pointer is valid.
        unsafe { self.0.write_volatile(value) }
    }
}

impl Shared<u64> {
    /// Adds atomically. Even a per-CPU map needs that, because one program can preempt another.
    #[inline(always)]
    pub fn add(self, amount: i64) {
        // SAFETY: the instruction touches only this counter.
        unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) self.0, in(reg) amount) };
    }
}

/// A global variable. The kernel keeps it in a map too, but it is reached without a lookup.
#[repr(transparent)]
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: the value is reached only through `Shared`.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn shared(&'static self) -> Shared<T> {
        Shared(self.0.get())
    }
}

/// Looks up a value in any kind of map.
pub trait Lookup<K, V> {
    fn find(&self, key: &K) -> Option<Shared<V>>;
}

macro_rules! lookups {
    (by key: $($hash:ident),*; by index: $($array:ident),*) => {
        $(impl<K, V> Lookup<K, V> for $hash<K, V> {
            #[inline(always)]
            fn find(&self, key: &K) -> Option<Shared<V>> {
                self.get_ptr_mut(key).map(Shared)
            }
        })*
        $(impl<V> Lookup<u32, V> for $array<V> {
            #[inline(always)]
            fn find(&self, index: &u32) -> Option<Shared<V>> {
                self.get_ptr_mut(*index).map(Shared)
            }
        })*
    };
}

lookups!(by key: HashMap, LruHashMap, PerCpuHashMap; by index: Array, PerCpuArray);
