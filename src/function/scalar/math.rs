//! Functions on doubles, and random numbers.

use std::f64::consts::{E, LN_2, PI};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{AsArray, Float64Array};
use arrow::datatypes::DataType::{Float64, Int32};
use arrow::datatypes::{Float64Type, Int32Type};

use crate::error::{Result, error};
use crate::function::binding::Param::{Double, Int, Optional};
use crate::function::binding::{Binding, Function, function};
use crate::function::expr::Expr;

pub const FUNCTIONS: &[Function] = &[
    function("POWER(base, exponent): The base to that power.", &[Double, Double], |call| binary(call, f64::powf)),
    function("SQRT(number): The square root.", &[Double], |call| unary(call, f64::sqrt)),
    function("EXP(number): e to that power.", &[Double], |call| unary(call, f64::exp)),
    function("LN(number): The natural logarithm.", &[Double], |call| unary(call, f64::ln)),
    function("LOG([base, ]number): The logarithm, by default the natural one.", &[Double, Optional, Double], |call| {
        if call.args.len() == 1 { unary(call, f64::ln) } else { binary(call, |base, number| number.ln() / base.ln()) }
    }),
    function("LOG2(number): The logarithm to base 2.", &[Double], |call| unary(call, |number| number.ln() / LN_2)),
    function("LOG10(number): The logarithm to base 10.", &[Double], |call| unary(call, f64::log10)),
    function("SIN(radians): The sine.", &[Double], |call| unary(call, f64::sin)),
    function("COS(radians): The cosine.", &[Double], |call| unary(call, f64::cos)),
    function("TAN(radians): The tangent.", &[Double], |call| unary(call, f64::tan)),
    function("COT(radians): The cotangent.", &[Double], |call| unary(call, |angle| angle.tan().recip())),
    function("ASIN(number): The arc sine.", &[Double], |call| unary(call, f64::asin)),
    function("ACOS(number): The arc cosine.", &[Double], |call| unary(call, f64::acos)),
    function("ATAN(number): The arc tangent.", &[Double], |call| unary(call, f64::atan)),
    function("ATAN2(y, x): The angle of a point.", &[Double, Double], |call| binary(call, f64::atan2)),
    function("SINH(number): The hyperbolic sine.", &[Double], |call| unary(call, f64::sinh)),
    function("COSH(number): The hyperbolic cosine.", &[Double], |call| unary(call, f64::cosh)),
    function("TANH(number): The hyperbolic tangent.", &[Double], |call| unary(call, f64::tanh)),
    function("DEGREES(radians): The angle in degrees.", &[Double], |call| unary(call, f64::to_degrees)),
    function("RADIANS(degrees): The angle in radians.", &[Double], |call| unary(call, f64::to_radians)),
    function("PI(): 3.14159…", &[], |_| Ok(constant(PI))),
    function("E(): 2.71828…", &[], |_| Ok(constant(E))),
    function("RAND([seed]): A random DOUBLE from 0 up to 1.", &[Optional, Int], |call| {
        let (seeded, shared) = (call.args.len() == 1, Random::for_call(&call));
        call.returns_anew(Float64, move |args| {
            let seed = seeded.then(|| args.int(0));
            args.map::<Float64Type>(|row| Some(Random::pick(&shared, seed.map(|seed| seed(row)), Random::double)))
        })
    }),
    function("RAND_INTEGER([seed, ]bound): A random INT from 0 up to the bound.", &[Int, Optional, Int], |call| {
        let seeded = call.args.len() == 2;
        let shared = if seeded { Random::for_call(&call) } else { None };
        call.returns_anew(Int32, move |args| {
            let (seed, bound) = (seeded.then(|| args.int(0)), args.int(seeded.into()));
            args.try_map::<Int32Type>(|row| {
                let fitting = i32::try_from(bound(row)).ok().filter(|bound| *bound > 0);
                let bound = fitting.ok_or_else(|| error!(Data, "the bound {} is not a positive INT", bound(row)))?;
                Ok(Some(Random::pick(&shared, seed.map(|seed| seed(row)), |random| random.below(bound))))
            })
        })
    }),
];

fn constant(value: f64) -> Expr {
    Expr::Literal(Arc::new(Float64Array::from(vec![value])))
}

fn unary(call: Binding<'_>, compute: fn(f64) -> f64) -> Result<Expr> {
    call.returns(Float64, move |args| {
        Ok(Arc::new(args.arrays[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(compute)))
    })
}

fn binary(call: Binding<'_>, compute: fn(f64, f64) -> f64) -> Result<Expr> {
    call.returns(Float64, move |args| {
        let (a, b) = (args.values::<Float64Type>(0), args.values::<Float64Type>(1));
        args.map::<Float64Type>(|row| Some(compute(a(row), b(row))))
    })
}

/// The generator that Java specifies, so that a seed gives the numbers it gives in Flink.
struct Random(AtomicU64);

impl Random {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;

    fn new(seed: i64) -> Self {
        Self(AtomicU64::new(seed as u64 ^ Self::MULTIPLIER))
    }

    /// A constant seed starts one sequence for all rows.
    fn for_call(call: &Binding<'_>) -> Option<Self> {
        call.literal_int(0).map(Self::new)
    }

    fn pick<T>(shared: &Option<Self>, seed: Option<i64>, draw: impl Fn(&Self) -> T) -> T {
        shared.as_ref().map_or_else(|| draw(&Self::new(seed.unwrap_or_else(rand::random))), &draw)
    }

    fn bits(&self, count: u32) -> u64 {
        let next = |state: u64| state.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        next(self.0.update(Relaxed, Relaxed, next)) >> (48 - count)
    }

    fn double(&self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / (1_u64 << 53) as f64
    }

    fn below(&self, bound: i32) -> i32 {
        let bound = bound as u64;
        loop {
            let drawn = self.bits(31);
            if bound.is_power_of_two() {
                return ((drawn * bound) >> 31) as i32;
            }
            // A draw from the last, partial run of `bound` values would favour the small ones.
            if drawn - drawn % bound + bound <= 1 << 31 {
                return (drawn % bound) as i32;
            }
        }
    }
}
