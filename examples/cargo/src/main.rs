//! Calls the model that `build.rs` compiled.

unsafe extern "C" {
    fn digits(image: *const [[f32; 8]; 8], probabilities: *mut [f32; 10]);
}

fn main() {
    let image = [[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0]; 8];
    let mut probabilities = [0.0f32; 10];
    // SAFETY: the arrays have the model's shapes, and no other thread uses its private arena.
    unsafe { digits(&image, &mut probabilities) };
    let best = (0..10).max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]));
    println!("a {}", best.unwrap_or_default());
}
