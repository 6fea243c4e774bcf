//! Gathering and scattering rows.

use ndarray::{Array2, Axis, array};
use tensorlift::{DType, ErrorKind, Tensor};

use crate::{Subject, assert_fails};

crate::tests![
    gathers_from_any_view,
    the_last_scattered_row_wins,
    a_bad_index_is_an_error_and_touches_nothing
];

fn gathers_from_any_view(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for (rows, columns) in [(50, 64), (9, 3), (300, 1)] {
        let table = Array2::from_shape_simple_fn((rows, columns), || random.u16(..));
        let on_device = stream.upload(&table).wait().unwrap();
        for (table, on_device) in
            [(table.view(), on_device.clone()), (table.t(), on_device.transpose(0, 1).unwrap())]
        {
            let picks: Vec<_> = (0..40).map(|_| random.usize(..table.nrows())).collect();
            let signed: Vec<_> = picks
                .iter()
                .enumerate()
                .map(|(i, &row)| row as i64 - (i % 2 * table.nrows()) as i64)
                .collect();
            let indices = stream.upload(&signed).wait().unwrap().reshape([5, 8]).unwrap();
            let expected = table
                .select(Axis(0), &picks)
                .to_shape((5, 8, table.ncols()))
                .unwrap()
                .into_owned()
                .into_dyn();
            assert_eq!(
                on_device.gather_rows(&indices).wait().unwrap().download::<u16>().wait().unwrap(),
                expected
            );
        }
    }
    let line = stream.upload(&[1u8, 2, 0]).wait().unwrap();
    let endless = line.slice(0, ..1).unwrap().broadcast([1 << 40, 2]).unwrap();
    assert_eq!(endless.gather_rows(&line).wait().unwrap().to_vec::<u8>().wait().unwrap(), [1; 6]);
    line.gather_rows_into(&line, &line).wait().unwrap();
    assert_eq!(line.to_vec::<u8>().wait().unwrap(), [2, 0, 1]);
}

fn the_last_scattered_row_wins(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let indices = stream.upload(&Vec::from_iter((0..3000).map(|i| i % 2 * 2))).wait().unwrap();
    let rows = stream
        .upload(&Array2::from_shape_fn((3000, 2), |(row, column)| (row * 2 + column) as f32))
        .wait()
        .unwrap();
    let zeros = |shape| Tensor::zeros(&stream, shape, DType::F32).unwrap();
    for table in [zeros([3, 2]), zeros([2, 3]).transpose(0, 1).unwrap()] {
        table.scatter_rows(&indices, &rows).wait().unwrap();
        assert_eq!(
            table.to_vec::<f32>().wait().unwrap(),
            [5996.0, 5997.0, 0.0, 0.0, 5998.0, 5999.0]
        );
    }
}

fn a_bad_index_is_an_error_and_touches_nothing(subject: &Subject) {
    let stream = subject.open().stream().unwrap();
    let whole = stream.upload(&array![[1, 1], [2, 2], [3, 3], [4, 4]]).wait().unwrap();
    let (table, rows) = (whole.slice(0, 1..3).unwrap(), Tensor::full(&stream, [3, 2], 9).unwrap());
    let indices = stream.upload(&[2, 0, -3]).wait().unwrap();
    assert_fails!(table.gather_rows(&indices).wait(), ErrorKind::IndexOutOfRange { rows: 2 });
    assert_fails!(
        table.scatter_rows(&indices, &rows).wait(),
        ErrorKind::IndexOutOfRange { rows: 2 }
    );
    assert_eq!(whole.to_vec::<i32>().wait().unwrap(), [1, 1, 9, 9, 3, 3, 4, 4]);
    assert_fails!(
        table.transpose(0, 1).unwrap().gather_rows(&indices).wait(),
        ErrorKind::IndexOutOfRange { rows: 2 }
    );
    let unwatched = table.scatter_rows(&indices, &rows).detach();
    assert_fails!(
        unwatched.and_then(|()| stream.synchronize().wait()),
        ErrorKind::IndexOutOfRange { rows: 2 }
    );
    assert_fails!(
        table.slice(0, ..0).unwrap().gather_rows(&indices).wait(),
        ErrorKind::IndexOutOfRange { rows: 0 }
    );
    assert_fails!(
        table.gather_rows(&indices.cast(DType::F32).unwrap()).wait(),
        ErrorKind::WrongDType { .. }
    );
    assert_fails!(table.scatter_rows(&indices, &table).wait(), ErrorKind::ShapeMismatch { .. });
    assert_eq!(table.gather_rows(&indices.slice(0, ..0).unwrap()).wait().unwrap().shape(), [0, 2]);
}
