//! The casts that lowering leaves to the target.

use std::fmt::Display;

use tensorlift_core::{DType, Kind};

use super::{
    Target,
    printer::{Class, Location, Printer, Register, type_name},
};
use crate::ir::{self, Id};

impl Printer<'_> {
    pub fn cast(&mut self, id: Id, to: DType) -> Location {
        let (from, source) = (self.dtype(id), self.location(id));
        let (class, register) = (Class::of(to), source.register);
        let types = format!("{}.{}", type_name(to), type_name(from));
        Location::from(match (from.kind(), to.kind()) {
            (Kind::Bool, _) => self.compute(class, &format!("selp.{class}"), &[&1, &0, &register]),
            (_, Kind::Bool) => self.is_nonzero(source, from),
            (Kind::Int, Kind::Int) if to.size() <= from.size() && class == register.class => {
                return source;
            }
            (Kind::Int, Kind::Int) if from.size() < 4 => {
                let word = self.extend(source, from);
                self.resize(word, if from.is_signed_int() { DType::I32 } else { DType::U32 }, to)
            }
            (Kind::Int, Kind::Int) => self.resize(register, from, to),
            (Kind::Float, Kind::Int) => {
                let result = self.compute(class, &format!("cvt.rzi.{types}"), &[&register]);
                // It saturates by itself, but gives 0 for NaN only between 32-bit types.
                if from.size() == 8 || to.size() == 8 {
                    let opcode = format!("setp.nan.{from}");
                    let nan = self.compute(Class::Pred, &opcode, &[&register, &register]);
                    emit!(self, "@{nan} mov.{class} {result}, 0");
                }
                result
            }
            _ if from.size() < 4 => self.widen_float(source, from),
            _ if to.size() < 4 => self.narrow_float(register, to),
            (Kind::Float, _) if to == DType::F64 => {
                self.compute(class, "cvt.f64.f32", &[&register])
            }
            _ => self.compute(class, &format!("cvt.rn.{types}"), &[&register]),
        })
    }

    /// Moves a 32- or 64-bit integer to the kind of register that `to` needs.
    pub fn resize(&mut self, register: Register, from: DType, to: DType) -> Register {
        let opcode = match (register.class, Class::of(to)) {
            (Class::B64, Class::B32) => "cvt.u32.u64",
            (Class::B32, Class::B64) if from.is_signed_int() => "cvt.s64.s32",
            (Class::B32, Class::B64) => "cvt.u64.u32",
            _ => return register,
        };
        self.compute(Class::of(to), opcode, &[&register])
    }

    /// Whether any bit of an integer, or of a bool's byte, is set.
    pub fn is_nonzero(&mut self, Location { mut register, byte }: Location, of: DType) -> Register {
        if of.size() < 4 {
            let mask = ir::mask(of) << (8 * byte);
            register =
                self.compute(Class::B32, "and.b32", &[&register, &format_args!("{mask:#x}")]);
        }
        self.compute(Class::Pred, &format!("setp.ne.{}", register.class), &[&register, &0])
    }

    /// Extends an 8- or 16-bit integer to 32 bits.
    fn extend(&mut self, Location { register, byte }: Location, from: DType) -> Register {
        if byte == 0 {
            // The driver drops this form after a load that has extended already.
            let wide = if from.is_signed_int() { "s32" } else { "u32" };
            let opcode = format!("cvt.{wide}.{}", type_name(from));
            return self.compute(Class::B32, &opcode, &[&register]);
        }
        // Digit 4 picks a zero, and adding 8 to a digit spreads the sign of that byte.
        let padding = if from.is_signed_int() { 8 + byte + from.size() - 1 } else { 4 };
        let digit = |n| if n < from.size() { byte + n } else { padding };
        self.pick_bytes(register, 0, [0, 1, 2, 3].map(digit))
    }

    /// The word whose bytes `digits` name, as `prmt` reads them.
    pub fn pick_bytes(
        &mut self,
        low: Register,
        high: impl Display,
        digits: [usize; 4],
    ) -> Register {
        let selector = digits.iter().rfold(0, |selector, digit| selector << 4 | digit);
        self.compute(Class::B32, "prmt.b32", &[&low, &high, &format_args!("{selector:#06x}")])
    }

    /// Half `index` of a word.
    fn half(&mut self, word: Register, index: usize) -> Register {
        let halves = [self.fresh(Class::B16), self.fresh(Class::B16)];
        emit!(self, "mov.b32 {{{}, {}}}, {word}", halves[0], halves[1]);
        halves[index]
    }

    fn widen_float(&mut self, Location { register, byte }: Location, from: DType) -> Register {
        let mut half = self.half(register, byte / 2);
        if from == DType::F8E4M3 {
            // It converts both bytes, and neighbouring lanes share the instruction.
            self.try_target(Target::Sm90);
            let pair = self.compute(Class::B32, "cvt.rn.f16x2.e4m3x2", &[&half]);
            half = self.half(pair, byte % 2);
        }
        self.compute(Class::B32, "cvt.f32.f16", &[&half])
    }

    fn narrow_float(&mut self, source: Register, to: DType) -> Register {
        let result = if to.size() == 2 {
            self.try_target(if to == DType::BF16 { Target::Sm80 } else { Target::Sm50 });
            let half = self.compute(Class::B16, &format!("cvt.rn.{to}.f32"), &[&source]);
            self.compute(Class::B32, "cvt.u32.u16", &[&half])
        } else {
            self.round_two(to, source, source)
        };
        self.rounded.insert(result, (to, source));
        result
    }

    /// Packs two floats of `bytes` each by rounding their sources again, in a single instruction.
    /// The driver then drops the separate ones.
    pub fn round_pair(&mut self, pair: [Location; 2], bytes: usize) -> Option<Register> {
        let [low, high] = pair.map(|lane| self.rounded.get(&lane.register).copied());
        let ((dtype, low), (high_dtype, high)) = low.zip(high)?;
        (dtype == high_dtype && dtype.size() == bytes && self.try_target(Target::Sm80))
            .then(|| self.round_two(dtype, low, high))
    }

    fn round_two(&mut self, to: DType, low: Register, high: Register) -> Register {
        // The first operand goes to the upper half.
        let operands: [&dyn Display; 2] = [&high, &low];
        if to.size() == 2 {
            return self.compute(Class::B32, &format!("cvt.rn.{to}x2.f32"), &operands);
        }
        self.try_target(Target::Sm90);
        let format = if to == DType::F8E4M3 { "e4m3x2" } else { "e5m2x2" };
        let pair = self.compute(Class::B16, &format!("cvt.rn.satfinite.{format}.f32"), &operands);
        self.compute(Class::B32, "cvt.u32.u16", &[&pair])
    }
}
