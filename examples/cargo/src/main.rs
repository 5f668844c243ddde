//! Calls the model that `build.rs` compiled.

mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits.rs"));
}

fn main() -> Result<(), digits::Error> {
    let image = [[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]; 8];
    let mut probabilities = [[0.0; 10]];
    digits::Model::new().run(&[[image]], &mut probabilities)?;
    let [probabilities] = probabilities;
    let best = (0..10).max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]));
    println!("a {}", best.unwrap_or_default());
    Ok(())
}
