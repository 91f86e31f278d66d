//! Arithmetic on arrays, references to them, and numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Exact;

macro_rules! operator {
    ($($name:ident $method:ident),*) => {$(
        operator!(@arrays $name $method: Exact, Exact; Exact, &Exact; &Exact, Exact; &Exact, &Exact);
        operator!(@number $name $method: Exact, &Exact);
    )*};
    (@arrays $name:ident $method:ident: $($left:ty, $right:ty);*) => {$(
        impl $name<$right> for $left {
            type Output = Exact;

            fn $method(self, other: $right) -> Exact {
                self.zip(&other, f64::$method)
            }
        }
    )*};
    (@number $name:ident $method:ident: $($array:ty),*) => {$(
        impl $name<f64> for $array {
            type Output = Exact;

            fn $method(self, number: f64) -> Exact {
                self.map(move |value| value.$method(number))
            }
        }

        impl $name<$array> for f64 {
            type Output = Exact;

            fn $method(self, array: $array) -> Exact {
                array.map(move |value| self.$method(value))
            }
        }
    )*};
}

operator!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Exact {
    type Output = Exact;

    fn neg(self) -> Exact {
        self.map(f64::neg)
    }
}

impl Neg for Exact {
    type Output = Self;

    fn neg(self) -> Self {
        -&self
    }
}
