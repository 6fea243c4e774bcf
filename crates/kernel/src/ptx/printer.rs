//! The module's frame, its registers, and the walk over the statements.

use std::{
    collections::HashMap,
    fmt::{self, Display, Write},
};

use tensorlift_core::{DType, Kind};

use super::{ENTRY, Target};
use crate::{
    Param,
    ir::{self, Function, Id, Op, Position, Statement, VECTOR_BYTES},
};

/// A kind of register. It displays as the type that moves one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Pred,
    B16,
    B32,
    B64,
}

impl Class {
    const ALL: [Self; 4] = [Self::Pred, Self::B16, Self::B32, Self::B64];

    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Pred,
            _ if dtype.size() == 8 => Self::B64,
            _ => Self::B32,
        }
    }

    fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%d"][self as usize]
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pred", "b16", "b32", "b64"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register {
    pub class: Class,
    number: usize,
}

impl Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.class.prefix(), self.number)
    }
}

/// Where a value lies. A narrow lane of a vector stays in the word that was loaded, so that one
/// instruction can later extend it or pack it.
#[derive(Clone, Copy)]
pub struct Location {
    pub register: Register,
    pub byte: usize,
}

impl From<Register> for Location {
    fn from(register: Register) -> Self {
        Self { register, byte: 0 }
    }
}

/// The PTX type of an integer, f32 or f64.
pub fn type_name(dtype: DType) -> String {
    dtype.name().replace('i', "s")
}

pub struct Printer<'a> {
    function: &'a Function,
    device: Target,
    /// The least target that has what is printed so far.
    needed: Target,
    body: String,
    /// How many registers of each class are in use.
    registers: [usize; 4],
    labels: usize,
    locations: Vec<Option<Location>>,
    constants: Vec<Option<u64>>,
    /// For a register that a narrow float was rounded into, its dtype and the f32 it came from.
    pub rounded: HashMap<Register, (DType, Register)>,
    /// Whether an asynchronous copy has been printed.
    pub copies_async: bool,
}

impl<'a> Printer<'a> {
    pub fn new(function: &'a Function, device: Target) -> Self {
        Self {
            function,
            device,
            needed: device.min(Target::Sm70),
            body: String::new(),
            registers: [0; 4],
            labels: 0,
            locations: vec![None; function.dtypes.len()],
            constants: vec![None; function.dtypes.len()],
            rounded: HashMap::new(),
            copies_async: false,
        }
    }

    pub fn module(mut self) -> String {
        let function = self.function;
        self.statements(&function.body);
        emit!(self, "ret");
        let instructions = std::mem::take(&mut self.body);

        self.line(self.needed.directives());
        self.line(".address_size 64\n");
        if function.has_dynamic_shared {
            self.line(format_args!(".extern .shared .align {VECTOR_BYTES} .b8 dynamic_shared[];"));
        }
        let params: Vec<_> = (function.params.iter().enumerate())
            .map(|(n, param)| format!("\n    .param .align 8 .b8 param{n}[{}]", 8 * param.count()))
            .collect();
        self.line(format_args!(".visible .entry {ENTRY}({})", params.join(",")));
        if let Some([x, y, z]) = function.block_size {
            self.line(format_args!(".reqntid {x}, {y}, {z}"));
        }
        if function.spends_registers {
            self.line(".minnctapersm 1");
        }
        self.line("{");
        for (class, count) in Class::ALL.into_iter().zip(self.registers).filter(|&(_, n)| n > 0) {
            emit!(self, ".reg .{class} {}<{count}>", class.prefix());
        }
        for (n, bytes) in function.shared_bytes.iter().enumerate() {
            emit!(self, ".shared .align {VECTOR_BYTES} .b8 shared{n}[{bytes}]");
        }
        self.body + &instructions + "}\n"
    }

    pub fn line(&mut self, text: impl Display) {
        writeln!(self.body, "{text}").expect("writing to a string cannot fail");
    }

    /// Whether the device has the instructions of `target`, which the module then demands.
    pub fn try_target(&mut self, target: Target) -> bool {
        if target <= self.device {
            self.needed = self.needed.max(target);
        }
        target <= self.device
    }

    pub fn fresh(&mut self, class: Class) -> Register {
        self.registers[class as usize] += 1;
        Register { class, number: self.registers[class as usize] - 1 }
    }

    /// Prints an instruction whose result goes to a new register.
    pub fn compute(&mut self, class: Class, opcode: &str, operands: &[&dyn Display]) -> Register {
        let result = self.fresh(class);
        let operands: Vec<_> = operands.iter().map(ToString::to_string).collect();
        emit!(self, "{opcode} {result}, {}", operands.join(", "));
        result
    }

    pub fn param(&self, index: usize) -> Param {
        self.function.params[index]
    }

    pub fn dtype(&self, id: Id) -> DType {
        self.function.dtypes[id]
    }

    /// The value of an integer that is a constant.
    pub fn known(&self, id: Id) -> Option<i128> {
        let dtype = self.dtype(id);
        self.constants[id].filter(|_| dtype.kind() == Kind::Int).map(|b| ir::integer(b, dtype))
    }

    pub fn place(&mut self, id: Id, location: Location) {
        self.locations[id] = Some(location);
    }

    pub fn location(&self, id: Id) -> Location {
        self.locations[id].expect("a value is defined before it is read")
    }

    /// A register with the value in its low bits.
    pub fn read(&mut self, id: Id) -> Register {
        self.shift_down(self.location(id))
    }

    /// A register whose low bits are those at `location`.
    pub fn shift_down(&mut self, location: Location) -> Register {
        match location {
            Location { register, byte: 0 } => register,
            Location { register, byte } => {
                self.compute(Class::B32, "shr.u32", &[&register, &(8 * byte)])
            }
        }
    }

    fn copy(&mut self, id: Id) -> Register {
        let source = self.read(id);
        self.compute(source.class, &format!("mov.{}", source.class), &[&source])
    }

    pub fn label(&mut self) -> String {
        self.labels += 1;
        format!("$L{}", self.labels)
    }

    pub fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            match *statement {
                Statement::Let(id, op) => {
                    let location = self.operation(id, op);
                    self.place(id, location);
                }
                Statement::Assign { variable, value } => {
                    let (variable, value) = (self.read(variable), self.read(value));
                    emit!(self, "mov.{} {variable}, {value}", value.class);
                }
                Statement::Load(place, ref lanes) => self.load(place, lanes),
                Statement::Store(place, ref lanes) => self.store(place, lanes),
                Statement::Stage { from, to, ref lanes } => self.stage(from, to, lanes),
                Statement::AtomicMax(place, value) => self.atomic_max(place, value),
                Statement::If { condition, ref then, ref otherwise } => {
                    self.branch(condition, then, otherwise);
                }
                Statement::Loop { counter, start, end, step, ref body } => {
                    let register = self.copy(start);
                    self.place(counter, register.into());
                    self.repeat(register, end, step, body);
                }
                Statement::Barrier => self.barrier(),
            }
        }
    }

    fn operation(&mut self, id: Id, op: Op) -> Location {
        let dtype = self.dtype(id);
        let class = Class::of(dtype);
        Location::from(match op {
            Op::Constant(bits) => {
                self.constants[id] = Some(bits);
                self.compute(class, &format!("mov.{class}"), &[&format_args!("{bits:#x}")])
            }
            Op::Copy(a) => self.copy(a),
            Op::Position(position, axis) => {
                let special = match position {
                    Position::ThreadId => "tid",
                    Position::BlockId => "ctaid",
                    Position::BlockDim => "ntid",
                    Position::GridDim => "nctaid",
                };
                let axis = ["x", "y", "z"][axis];
                self.compute(class, "mov.u32", &[&format_args!("%{special}.{axis}")])
            }
            Op::Scalar(slot) => self.scalar(slot, dtype),
            Op::Unary(op, a) => self.unary(op, a),
            Op::Binary(op, a, b) => self.binary(op, a, b),
            Op::Compare(op, a, b) => self.compare(op, a, b),
            Op::Fma(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|id| self.read(id));
                self.compute(class, &format!("fma.rn.{dtype}"), &[&a, &b, &c])
            }
            Op::Select(condition, a, b) => self.select(condition, a, b),
            Op::PermuteBytes(low, high, selector) => self.permute_bytes(low, high, selector),
            Op::Cast(a) => return self.cast(a, dtype),
            Op::Bitcast(a) => return self.location(a),
        })
    }
}
