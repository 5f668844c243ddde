//! What instructions cost on a target, in cycles. The cost model ranks schedules by these.
//!
//! They are fitted with `kilnc tune`: where a measured choice beats the model's, some number here is wrong.

pub struct Costs {
    /// One arithmetic instruction, while the units for those are the limit.
    pub arithmetic: f64,
    /// The instructions that multiply two integers and add the product, in compiled code.
    pub integer_product: f64,
    /// The same for two floats.
    pub float_product: f64,
    /// What a load takes more in compiled code, which also computes its address, in instructions.
    pub addressing: f64,
    /// One load, while the units for those are the limit.
    pub load: f64,
    /// One vector from the second-level cache, while that is the limit.
    pub far_load: f64,
    /// Before an accumulator can be used again.
    pub latency: f64,
    /// What each load adds whatever the limit is. On a core that does one thing at a time, that is all of its cost.
    pub load_interference: f64,
    /// The loop's own instructions, at each step of a reduction.
    pub step: f64,
    /// What a step takes more where a guard keeps it out of the padding.
    pub guard: f64,
    /// With fewer accumulators than `busy_accumulators`, a step takes `stall` longer.
    pub busy_accumulators: f64,
    pub stall: f64,
    /// A reduction of no more steps than this overlaps with the next tile's, which fills its stalls.
    pub overlapped_steps: f64,
    /// What each accumulator takes more in a tile that leaves no registers for its epilogue, so that compilers spill.
    pub crowding: f64,
    /// Entering and leaving a tile.
    pub tile: f64,
    pub store: f64,
    /// Passing an accumulator through the stack, on its way to an epilogue that is a loop.
    pub spill: f64,
    /// What a store of only some lanes takes more.
    pub partial_vector: f64,
    /// Moving one lane between a vector and memory.
    pub lane_move: f64,
    /// Combining the lanes of a vector into a scalar.
    pub combine_lanes: f64,
    /// An exponential or the like.
    pub function: f64,
    /// Copying an element into a panel, and starting a row of it.
    pub copied_element: f64,
    pub copied_row: f64,
    /// The operations of a rescaling that are worth a copy for each accumulator, so that the sums stay in registers.
    pub unrolled_rescaling: usize,
    /// Whether the loop's own instructions compete with those of a full tile, so that unrolling it pays.
    pub unrolls_full_tiles: bool,
    /// Whether those tiles are too large for GCC to unroll, even on request.
    pub unrolls_by_hand: bool,
}

/// A core that runs several instructions at once and out of order, with two units each for arithmetic and loads.
pub const OUT_OF_ORDER: Costs = Costs {
    arithmetic: 0.5,
    integer_product: 2.0,
    float_product: 1.0,
    addressing: 0.0,
    load: 0.5,
    far_load: 2.1,
    latency: 4.0,
    load_interference: 0.1,
    step: 0.2,
    guard: 0.0,
    busy_accumulators: 10.0,
    stall: 0.3,
    overlapped_steps: 0.0,
    crowding: 0.0,
    tile: 8.0,
    store: 1.0,
    spill: 0.2,
    partial_vector: 2.0,
    lane_move: 2.0,
    combine_lanes: 5.0,
    function: 15.0,
    copied_element: 0.5,
    copied_row: 8.0,
    unrolled_rescaling: 18,
    unrolls_full_tiles: false,
    unrolls_by_hand: false,
};

/// A core that runs one instruction at a time, from memory with no cache. Every instruction counts as one cycle.
pub const IN_ORDER: Costs = Costs {
    arithmetic: 1.0,
    integer_product: 1.0,
    float_product: 1.0,
    addressing: 0.8,
    load: 0.0,
    far_load: 0.0,
    latency: 0.0,
    load_interference: 1.0,
    step: 3.0,
    guard: 6.0,
    busy_accumulators: 0.0,
    stall: 0.0,
    overlapped_steps: 0.0,
    crowding: 0.0,
    tile: 10.0,
    store: 1.0,
    spill: 2.0,
    partial_vector: 3.0,
    lane_move: 3.0,
    combine_lanes: 8.0,
    function: 30.0,
    copied_element: 0.6,
    copied_row: 15.0,
    unrolled_rescaling: 0,
    unrolls_full_tiles: false,
    unrolls_by_hand: false,
};
