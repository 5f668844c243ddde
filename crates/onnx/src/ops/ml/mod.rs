//! The `ai.onnx.ml` domain: what scikit-learn, XGBoost and LightGBM export.
//!
//! Its specification leaves much open. There, these follow ONNX Runtime, which the exporters are tested on.

mod encoders;
mod features;
mod forest;
mod linear;
mod scores;
mod svm;
mod trees;

use super::prelude::*;

const fn ml(name: &'static str, lower: fn(&mut Context) -> Result<Outputs>) -> Operator {
    op(name, lower).domain("ai.onnx.ml")
}

pub(super) const OPERATORS: &[Operator] = &[
    ml("ArrayFeatureExtractor", features::extract).moves_strings(),
    ml("Binarizer", features::binarize),
    ml("FeatureVectorizer", features::vectorize),
    ml("Imputer", features::impute),
    ml("Normalizer", features::normalize),
    ml("Scaler", features::scale),
    ml("CastMap", encoders::cast_map),
    ml("DictVectorizer", |cx| encoders::map_row(cx).map(Outputs::from)),
    ml("CategoryMapper", encoders::map_categories),
    ml("LabelEncoder", encoders::encode_classes).opsets(1..=1),
    ml("LabelEncoder", encoders::encode_labels).opsets(2..=i64::MAX),
    ml("OneHotEncoder", encoders::one_hot),
    ml("ZipMap", scores::zip_map),
    op("CDist", features::distances).domain("com.microsoft"),
    ml("LinearClassifier", linear::classify),
    ml("LinearRegressor", linear::regress),
    ml("SVMClassifier", svm::classify),
    ml("SVMRegressor", svm::regress),
    ml("TreeEnsemble", trees::ensemble),
    ml("TreeEnsembleClassifier", trees::classify),
    ml("TreeEnsembleRegressor", trees::regress),
];

/// The first input as `[samples, features]`; a vector is one sample.
fn samples(cx: &mut Context) -> Result<Value> {
    let x = cx.ranked(0, 1..=2)?;
    Ok(if x.rank() == 1 { cx.reshape(&x, &shape![1, x.count()]) } else { x })
}

/// A list of floats as a matrix with this many rows.
fn matrix(cx: &Context, attribute: &str, rows: usize) -> Result<Value> {
    let values = cx.floats(attribute)?;
    let count = values.len();
    ensure!(
        rows > 0 && count > 0 && count % rows == 0,
        "attribute '{attribute}' has {count} values, which do not fill {rows} rows"
    );
    Ok(Value::constant(Tensor::new(Elem::F32, &[rows, count / rows], values)))
}

fn vector<T: Into<Scalar>>(elem: Elem, values: impl IntoIterator<Item = T>) -> Value {
    Value::constant(Tensor::vector(elem, values))
}
