//! What a program means, for one element.

use tensorlift_core::{
    DType, Kind,
    cast::cast_bits,
    program::{Binary, Compare, Node, Program, Unary},
};

pub fn to_f64(bits: u64, dtype: DType) -> f64 {
    f64::from_bits(cast_bits(bits, dtype, DType::F64))
}

fn to_i128(bits: u64, dtype: DType) -> i128 {
    if dtype.is_signed_int() {
        (cast_bits(bits, dtype, DType::I64) as i64).into()
    } else {
        bits.into()
    }
}

/// An f64 is so much longer than an f32 that rounding through it changes none of these results.
fn arithmetic(node: Node, dtype: DType, a: u64, b: u64) -> u64 {
    if dtype.kind() == Kind::Float {
        let (a, b) = (to_f64(a, dtype), to_f64(b, dtype));
        let value = match node {
            Node::Unary(Unary::Neg, _) => -a,
            Node::Unary(Unary::Abs, _) => a.abs(),
            Node::Unary(Unary::Sqrt, _) => a.sqrt(),
            Node::Unary(Unary::Exp, _) => a.exp(),
            Node::Unary(Unary::Log, _) => a.ln(),
            Node::Unary(Unary::Tanh, _) => a.tanh(),
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Node::Binary(Binary::Add, ..) => a + b,
            Node::Binary(Binary::Sub, ..) => a - b,
            Node::Binary(Binary::Mul, ..) => a * b,
            Node::Binary(Binary::Div, ..) => a / b,
            Node::Binary(Binary::Min, ..) => std::cmp::min_by(a, b, f64::total_cmp),
            Node::Binary(Binary::Max, ..) => std::cmp::max_by(a, b, f64::total_cmp),
            _ => unreachable!(),
        };
        return cast_bits(value.to_bits(), DType::F64, dtype);
    }
    let (a, b) = (to_i128(a, dtype), to_i128(b, dtype));
    let value = match node {
        Node::Unary(Unary::Neg, _) => -a,
        Node::Unary(Unary::Abs, _) => a.abs(),
        Node::Binary(Binary::Add, ..) => a + b,
        Node::Binary(Binary::Sub, ..) => a - b,
        Node::Binary(Binary::Mul, ..) => a.wrapping_mul(b),
        Node::Binary(Binary::Div, ..) => a.checked_div(b).unwrap_or(0),
        Node::Binary(Binary::Min, ..) => a.min(b),
        Node::Binary(Binary::Max, ..) => a.max(b),
        _ => unreachable!(),
    };
    cast_bits(value as u64, DType::U64, dtype)
}

fn compare<T: PartialOrd>(op: Compare, a: T, b: T) -> u64 {
    u64::from(match op {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::Lt => a < b,
        Compare::Le => a <= b,
    })
}

pub fn evaluate(program: &Program, input: impl Fn(usize) -> u64, scalars: &[u64]) -> u64 {
    let mut values = [0; 64];
    for (id, &(node, dtype)) in program.nodes.iter().enumerate() {
        values[id] = match node {
            Node::Input(index) => cast_bits(input(index), dtype, dtype),
            Node::Scalar(index) => cast_bits(scalars[index], dtype, dtype),
            Node::Cast(a) => cast_bits(values[a], program.dtype(a), dtype),
            Node::Unary(_, a) => arithmetic(node, dtype, values[a], 0),
            Node::Binary(_, a, b) => arithmetic(node, dtype, values[a], values[b]),
            Node::Compare(op, a, b) => match program.dtype(a) {
                of @ (DType::F32 | DType::F64) => {
                    compare(op, to_f64(values[a], of), to_f64(values[b], of))
                }
                of => compare(op, to_i128(values[a], of), to_i128(values[b], of)),
            },
            Node::Select(test, a, b) => values[if values[test] == 0 { b } else { a }],
        };
    }
    values[program.nodes.len() - 1]
}
