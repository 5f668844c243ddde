//! The simplifier against plain integer arithmetic.

use crate::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Formula {
    Const(i64),
    /// The two symbols, then the three variables.
    Unknown(usize),
    Apply(u8, Box<Formula>, Box<Formula>),
    /// A quotient (true) or remainder, by a constant times, perhaps, a symbol.
    Divide(bool, Box<Formula>, i64, Option<usize>),
}

fn formulas() -> impl Strategy<Value = Formula> {
    let leaf = prop_oneof![(-6i64..13).prop_map(Formula::Const), (0usize..5).prop_map(Formula::Unknown)];
    leaf.prop_recursive(5, 24, 2, |inner| {
        let divide = (any::<bool>(), inner.clone(), 1i64..9, proptest::option::weighted(0.3, 0usize..2));
        prop_oneof![
            (0u8..7, inner.clone(), inner).prop_map(|(op, a, b)| Formula::Apply(op, a.into(), b.into())),
            divide.prop_map(|(quotient, a, by, symbol)| Formula::Divide(quotient, a.into(), by, symbol)),
        ]
    })
}

/// With constants for the unknowns, every step folds by plain arithmetic.
fn build(formula: &Formula, unknowns: &[Index]) -> Index {
    match formula {
        Formula::Const(value) => Index::from(*value),
        Formula::Unknown(n) => unknowns[*n].clone(),
        Formula::Apply(op, a, b) => {
            let a = build(a, unknowns);
            let b = build(b, unknowns);
            match op {
                0 | 1 => a + b,
                2 => a - b,
                3 | 4 => a * b,
                5 => a.least(b),
                _ => a.greatest(b),
            }
        }
        Formula::Divide(quotient, a, by, symbol) => {
            let a = build(a, unknowns);
            let divisor = symbol.map_or(Index::from(*by), |n| &unknowns[n] * *by);
            match (a.as_const(), divisor.as_const()) {
                (Some(a), Some(d)) => Index::from(if *quotient { a.div_euclid(d) } else { a.rem_euclid(d) }),
                _ if *quotient => a / divisor,
                _ => a % divisor,
            }
        }
    }
}

#[test]
fn short_formulas_and_maxima_hold_for_every_size() {
    let [n, m] = ["n", "m"].map(|name| Symbol::open(name, 0, Some(12)));
    let a = n.index();
    let b = m.index();
    let from_end = |position: Index, extent: &Index| &position + extent * (-position.clone()).clamped(0, 1);
    let odd = (&a * 2 - 1).greatest(0);
    let tail = (&odd - from_end(&a - 1, &odd).greatest(0)).greatest(0);
    assert!(tail.shortened() == a);
    assert!((&a * &a * 2 - &a).is_nonnegative() && !(&a * &a - &a * 2).is_nonnegative());

    let wrapped = from_end(&a * 2 - 1, &511.into());
    let sizes = [
        tail,
        wrapped.clone(),
        &wrapped * &b,
        (&a * &b - &a).greatest(&b / 2),
        &a - (&a - 3).greatest(0) + &b % 5,
    ];
    for size in sizes {
        let points = (0..=12).flat_map(|x| (0..=12).map(move |y| (x, y)));
        let at =
            |index: &Index, (x, y)| index.evaluate(&|symbol| Some(if *symbol == n { x } else { y })).unwrap();
        assert_eq!(
            size.greatest_value(),
            points.clone().map(|point| at(&size, point)).max().unwrap(),
            "{size}"
        );
        let [free_n, free_m] = ["n", "m"].map(|name| Symbol::open(name, 0, None));
        let unbounded =
            size.substituted(&|symbol| Some(if *symbol == n { &free_n } else { &free_m }.index()));
        let capacity = unbounded
            .short_capacity()
            .substituted(&|symbol| Some(if *symbol == free_n { a.clone() } else { b.clone() }));
        for point in points {
            assert_eq!(at(&size.shortened(), point), at(&size, point), "{size}");
            assert!(at(&capacity, point) >= at(&size, point), "{size} and {capacity}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn simplification_keeps_values_and_bounds(formula in formulas(), picks in any::<[[u8; 5]; 6]>()) {
        let symbols = [Symbol::open("n", 0, None), Symbol::open("m", 1, Some(9))];
        let vars = [Var::new(4), Var::new(&symbols[0]), Var::new(symbols[1].index() * 2)];
        let simplified = build(&formula, &[symbols.each_ref().map(Symbol::index).to_vec(), Var::indices(&vars)].concat());
        for pick in picks.map(|pick| pick.map(i64::from)) {
            let n = 1 + pick[0] % 7;
            let m = 1 + pick[1] % 9;
            let point = [n, m, pick[2] % 4, pick[3] % n, pick[4] % (2 * m)].map(Index::from);
            let expected = build(&formula, &point).as_const().unwrap();
            let sizes = |symbol: &Symbol| Some(if *symbol == symbols[0] { n } else { m });
            prop_assert_eq!(Rewriter::binding(&vars, &point[2..]).index(&simplified).evaluate(&sizes), Some(expected));
            prop_assert!(Interval::point(expected).within(simplified.range()));
            prop_assert!(expected >= 0 || !simplified.is_nonnegative());
            prop_assert!(simplified.capacity().evaluate(&sizes).is_none_or(|capacity| capacity >= expected));
        }
    }
}

#[test]
fn a_reshape_keeps_the_flat_position() {
    let batch = Symbol::open("batch", 0, None);
    let length = Symbol::open("length", 0, None);
    for shape in [shape![2, 3, 4, 5], shape![&batch, &length, 12, 32], shape![7, &length, &batch]] {
        let position = Var::new(Index::product(&shape)).index();
        assert_eq!(Index::flatten(&position.unflatten(&shape), &shape), position);
        let at = Var::indices(&Var::over(&shape));
        assert_eq!(Index::flatten(&at, &shape).unflatten(&shape), at);
    }
}

#[test]
fn bounds_that_leave_no_value_out_always_hold() {
    let size = Symbol::open("size", 0, None).index();
    assert!(size.at_least(3).or(size.at_most(2)).is(1.0));
    assert!(size.at_least(3).or(size.at_most(1)).as_const().is_none());
}
