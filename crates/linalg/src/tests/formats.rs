use super::library;
use crate::{Affine, Expr, Function, Interface, Op, OpBuilder, OpLibrary};

const POOL: &str = "
version 1

/// Pools windows: über-simple.
///
/// Second paragraph.
op pool(
    X: T[N], W: T[K] index_dims[k], scale: U, out Y: U[M],
    strides: index[S] = [2], combine: binary_fn = max_signed, cast: type_fn = cast_signed,
) {
    implements(convolution) defines(canonicalizer) domain(i, k)
    Y[i] = reduce combine[k](cast(U, X[i * S + k]) * scale - 0.5)  // µ
}";

fn yaml(text: &str) -> String {
    library(text).ops()[0].to_yaml().unwrap()
}

#[test]
fn text_and_yaml_read_back_what_they_write() {
    let printed = library(POOL).ops()[0].to_string();
    assert_eq!(library(&printed).ops()[0].to_string(), printed);
    assert_eq!(yaml(&printed), yaml(POOL));
    assert_eq!(yaml(&yaml(POOL)), yaml(POOL));
    assert_eq!(yaml(&library(&yaml(POOL)).ops()[0].to_string()), yaml(POOL));
    assert!(yaml(POOL).contains("affine_map<(d0, d1)[s0, s1, s2, s3] -> (d0 * s3 + d1)>"));
}

#[test]
fn files_are_read_as_people_save_them() {
    for text in [POOL.to_string(), yaml(POOL)] {
        let utf16: Vec<u8> = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes();
        let latin1_comment = [b"# caf\xE9\n", text.as_bytes()].concat();
        for bytes in [utf16, windows, latin1_comment, text.replace('\n', "\r").into_bytes()] {
            let mut library = OpLibrary::default();
            library.add_source("saved", bytes).unwrap();
            assert_eq!(library.ops()[0].to_yaml().unwrap(), yaml(POOL));
        }
    }
    assert_eq!(yaml(&POOL.replace("    ", "\t")), yaml(POOL));
}

#[test]
fn no_truncated_file_panics() {
    for text in [POOL.to_string(), yaml(POOL)] {
        for length in 0..text.len() {
            let mut library = OpLibrary::default();
            match library.add_source("cut", &text.as_bytes()[..length]) {
                Ok(()) => assert_eq!(library.ops().len(), 1),
                Err(error) => assert!(error.to_string().contains("cut"), "{error}"),
            }
        }
    }
}

fn built_pool() -> Op {
    let [i, k] = ["i", "k"].map(Affine::dim);
    let [size, window, count, stride] = ["N", "K", "M", "S"].map(Affine::symbol);
    let mut op = OpBuilder::new("pool");
    let x = op.input("X", "T", &[&size]);
    op.shape_only("W", "T", &[&window], &[&k]);
    let scale = op.scalar("scale", "U");
    let y = op.output("Y", "U", &[&count]);
    op.index_attribute("strides", &[&stride], &[2]);
    let combine = op.function_attribute("combine", Function::MaxSigned);
    let cast = op.function_attribute("cast", Function::CastSigned);
    op.doc("Pools windows: über-simple.\n\nSecond paragraph.")
        .implements(Interface::Convolution)
        .canonicalizer();
    let term: Expr = x.at(&[&(&i * &stride + &k)]).cast(&cast, "U") * scale - 0.5;
    op.define(&y, &[&i]).reduce(&combine, &[&k], term);
    op.build().unwrap()
}

#[test]
fn the_builder_gives_what_the_text_gives() {
    assert_eq!(built_pool().to_string(), library(POOL).ops()[0].to_string());
}

#[test]
fn yaml_refuses_what_it_cannot_say() {
    for (body, message) in [
        ("Y[i] = X[i + 1] - X[i]  Z[i] = 1", "reading `X` with different subscripts"),
        ("Y[i] = X[i]  Z[i] = Y[i]", "reading the output `Y`"),
        ("Y[i] = 1  Z[i] += X[k]", "different domains"),
        ("Y[i] = X[i]  Z[i] = cast_signed(T, N)", "the symbol `N` as a value"),
    ] {
        let library = library(&format!("op f(X: T[N], out Y: T[M], out Z: T[M]) {{ {body} }}"));
        let error = library.ops()[0].to_yaml().unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}

#[test]
fn an_outputs_shape_map_yields_to_its_indexing_map() {
    let text = yaml("op t(X: T[M, N], out Y: T[N, M]) { Y[j, i] = X[i, j] }");
    for wrong in ["(s0, s1)>", "(s0)>"] {
        let spoiled = text.replace("-> (s1, s0)>", &format!("-> {wrong}"));
        assert_ne!(spoiled, text);
        assert_eq!(yaml(&spoiled), text);
    }
}
