//! Seeded random networks with odd sizes, on which every executor must agree with ONNX Runtime.
//! `KILNC_SEEDS=100..200` tries others.

/// Around the vector widths and tile sizes of the targets.
const CHANNELS: [usize; 12] = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 33];

pub fn networks(default_seeds: &str) -> Vec<String> {
    let seeds = std::env::var("KILNC_SEEDS").unwrap_or(default_seeds.into());
    let (first, end) = seeds.split_once("..").expect("KILNC_SEEDS is FIRST..END");
    (first.parse().unwrap()..end.parse().unwrap()).map(network).collect()
}

#[derive(Clone)]
struct Tensor {
    name: String,
    shape: Vec<usize>,
}

struct Graph {
    random: fastrand::Rng,
    inputs: Vec<String>,
    weights: Vec<String>,
    directives: String,
    body: String,
    tensors: Vec<Tensor>,
}

fn network(seed: u64) -> String {
    let random = fastrand::Rng::with_seed(seed);
    let (directives, body) = (String::new(), String::new());
    let mut graph =
        Graph { random, inputs: Vec::new(), weights: Vec::new(), directives, body, tensors: Vec::new() };
    let shape = vec![
        graph.pick(&[1, 1, 2]),
        graph.pick(&CHANNELS),
        graph.random.usize(1..15),
        graph.random.usize(1..15),
    ];
    let mut x = graph.input(shape);
    graph.tensors.push(x.clone());
    let mut outputs = Vec::new();
    for _ in 0..graph.random.usize(4..9) {
        x = graph.step(&x);
        // A value that is also an output cannot be fused away or overwritten.
        if graph.random.u8(..8) == 0 {
            outputs.push(x.name.clone());
        }
    }
    outputs.push(x.name);
    outputs.dedup();
    let Graph { inputs, weights, directives, body, .. } = graph;
    let (inputs, weights, outputs) = (inputs.join(", "), weights.join(" "), outputs.join(", "));
    format!(
        "== seed_{seed}\nopset 17\natol 1e-4\nweights {weights}\n{directives}({inputs}) => ({outputs}) {{\n{body}}}\n"
    )
}

impl Graph {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn input(&mut self, shape: Vec<usize>) -> Tensor {
        let name = format!("x{}", self.inputs.len());
        self.inputs.push(format!("float{shape:?} {name}"));
        Tensor { name, shape }
    }

    /// Usually a constant. Scaled by the number of terms that it is summed over, so that values stay near 1.
    fn operand(&mut self, shape: Vec<usize>, terms: usize) -> String {
        let name = self.input(shape).name;
        self.directives += &format!("feed {name} = random.normal(0, {terms} ** -0.5, shape)\n");
        if self.random.u8(..8) > 0 {
            self.weights.push(name.clone());
        }
        name
    }

    fn node(&mut self, call: String, shape: Vec<usize>) -> Tensor {
        let tensor = Tensor { name: format!("t{}", self.tensors.len()), shape };
        self.body += &format!("    {} = {call}\n", tensor.name);
        self.tensors.push(tensor.clone());
        tensor
    }

    fn constant(&mut self, attribute: String) -> String {
        self.node(format!("Constant<{attribute}>()"), Vec::new()).name
    }

    fn step(&mut self, x: &Tensor) -> Tensor {
        let is_large = x.shape.iter().product::<usize>() > 6000 || x.shape[1] > 64;
        match self.random.u8(..16) {
            _ if is_large => self.reduce(x),
            0..6 => {
                let y = self.conv(x);
                let y = if self.random.bool() { self.residual(&y) } else { y };
                self.activation(&y)
            }
            6 => self.pool(x),
            7 | 8 => {
                let y = self.matmul(x);
                self.activation(&y)
            }
            9 => self.residual(x),
            10 => self.transpose(x),
            11 => self.reshape(x),
            12 | 13 => self.concat(x),
            14 => self.slice(x),
            _ => self.reduce(x),
        }
    }

    /// The kernel, stride, dilation, pads and output extent of one axis.
    fn window(&mut self, extent: usize, kernel: usize, may_dilate: bool) -> [usize; 6] {
        let (stride, dilation) =
            (self.pick(&[1, 1, 1, 2, 3]), if may_dilate { self.pick(&[1, 1, 1, 2]) } else { 1 });
        let span = (kernel - 1) * dilation + 1;
        let same = self.random.bool();
        let mut pad = || if same { span / 2 } else { self.random.usize(..kernel) };
        match (pad(), pad()) {
            (before, after) if extent + before + after >= span => {
                [kernel, stride, dilation, before, after, (extent + before + after - span) / stride + 1]
            }
            _ => [1, 1, 1, 0, 0, extent],
        }
    }

    /// The attributes of a window over both image axes, its kernel's shape and the output's.
    fn windows(&mut self, x: &Tensor, may_dilate: bool) -> (String, [usize; 2], [usize; 2]) {
        let kernel = self.pick(&[[1, 1], [1, 1], [3, 3], [3, 3], [3, 3], [2, 2], [1, 3], [5, 2]]);
        let [h, w] = [0, 1].map(|axis| self.window(x.shape[2 + axis], kernel[axis], may_dilate));
        let both = |field: usize| [h[field], w[field]];
        let mut text = format!("kernel_shape = {:?}, strides = {:?}, ", both(0), both(1));
        text += &format!("pads = {:?}", [both(3), both(4)].concat());
        if may_dilate {
            text += &format!(", dilations = {:?}", both(2));
        }
        (text, both(0), both(5))
    }

    fn conv(&mut self, x: &Tensor) -> Tensor {
        let channels = x.shape[1];
        let divisors: Vec<usize> = (1..=channels).filter(|&d| channels.is_multiple_of(d)).collect();
        let divisor = self.pick(&divisors);
        let groups = self.pick(&[1, 1, 1, channels, channels, divisor]);
        let maps = if groups == 1 { self.pick(&CHANNELS) } else { groups * self.pick(&[1, 1, 2, 3]) };
        let (window, [kh, kw], [h, w]) = self.windows(x, true);
        let mut operands = self.operand(vec![maps, channels / groups, kh, kw], channels / groups * kh * kw);
        if self.random.bool() {
            operands += &format!(", {}", self.operand(vec![maps], 4));
        }
        let y = self.node(
            format!("Conv<group = {groups}, {window}>({}, {operands})", x.name),
            vec![x.shape[0], maps, h, w],
        );
        if self.random.u8(..4) > 0 {
            return y;
        }
        let [scale, bias, mean, root] = [1, 4, 4, 1].map(|terms| self.operand(vec![maps], terms));
        let variance = self.node(format!("Exp({root})"), Vec::new()).name;
        self.node(format!("BatchNormalization({}, {scale}, {bias}, {mean}, {variance})", y.name), y.shape)
    }

    fn pool(&mut self, x: &Tensor) -> Tensor {
        let (window, _, [h, w]) = self.windows(x, false);
        let call = self.pick(&["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "]);
        self.node(format!("{call}{window}>({})", x.name), vec![x.shape[0], x.shape[1], h, w])
    }

    fn matmul(&mut self, x: &Tensor) -> Tensor {
        let (depth, columns) = (x.shape[3], self.pick(&CHANNELS));
        let batch = if self.random.u8(..4) == 0 { vec![x.shape[1]] } else { Vec::new() };
        let weight = self.operand([batch, vec![depth, columns]].concat(), depth);
        let y = self.node(format!("MatMul({}, {weight})", x.name), [&x.shape[..3], &[columns]].concat());
        let bias = self.operand(vec![columns], 4);
        self.node(format!("Add({}, {bias})", y.name), y.shape)
    }

    fn activation(&mut self, x: &Tensor) -> Tensor {
        let call = match self.pick(&[
            "",
            "Relu",
            "Relu",
            "Clip",
            "Sigmoid",
            "Tanh",
            "LeakyRelu",
            "HardSwish",
            "Softmax",
        ]) {
            "" => return x.clone(),
            "Clip" => {
                let [low, high] =
                    ["-0.5", "0.75"].map(|bound| self.constant(format!("value_float = {bound}")));
                format!("Clip({}, {low}, {high})", x.name)
            }
            "Softmax" => format!("Softmax<axis = {}>({})", self.random.usize(1..4), x.name),
            operator => format!("{operator}({})", x.name),
        };
        self.node(call, x.shape.clone())
    }

    /// Combines with an earlier tensor that broadcasts to this one, or else a new operand.
    fn residual(&mut self, x: &Tensor) -> Tensor {
        let fits =
            |t: &&Tensor| t.shape.len() == 4 && t.shape.iter().zip(&x.shape).all(|(a, b)| a == b || *a == 1);
        let other = self.tensors.iter().find(fits).map(|t| t.name.clone()).filter(|name| *name != x.name);
        let other = other.unwrap_or_else(|| {
            let shape =
                x.shape.iter().map(|&extent| if self.random.u8(..3) == 0 { 1 } else { extent }).collect();
            self.operand(shape, 1)
        });
        let operator = self.pick(&["Add", "Add", "Sub", "Mul", "Max"]);
        self.node(format!("{operator}({other}, {})", x.name), x.shape.clone())
    }

    fn transpose(&mut self, x: &Tensor) -> Tensor {
        let mut order = [0, 1, 2, 3];
        self.random.shuffle(&mut order[1..]);
        self.node(
            format!("Transpose<perm = {order:?}>({})", x.name),
            order.map(|axis| x.shape[axis]).to_vec(),
        )
    }

    /// Moves a factor from one axis to another.
    fn reshape(&mut self, x: &Tensor) -> Tensor {
        let (from, to, mut shape) = (self.random.usize(..4), self.random.usize(1..4), x.shape.clone());
        let factor = (2..=shape[from]).find(|&factor| shape[from].is_multiple_of(factor)).unwrap_or(1);
        shape[from] /= factor;
        shape[to] *= factor;
        let target = self.constant(format!("value_ints = {shape:?}"));
        self.node(format!("Reshape({}, {target})", x.name), shape)
    }

    fn concat(&mut self, x: &Tensor) -> Tensor {
        let branch = self.conv(x);
        let (other, axis) = match branch.shape[2..] == x.shape[2..] {
            true => (branch, 1),
            false => (self.activation(x), self.random.usize(..4)),
        };
        let mut shape = x.shape.clone();
        shape[axis] += other.shape[axis];
        self.node(format!("Concat<axis = {axis}>({}, {})", x.name, other.name), shape)
    }

    fn slice(&mut self, x: &Tensor) -> Tensor {
        let (axis, step, mut shape) = (self.random.usize(1..4), self.random.usize(1..3), x.shape.clone());
        let (start, end) = (self.random.usize(..shape[axis].div_ceil(2)), shape[axis]);
        shape[axis] = (end - start).div_ceil(step);
        let operands = [start, end, axis, step].map(|value| self.constant(format!("value_ints = [{value}]")));
        self.node(format!("Slice({}, {})", x.name, operands.join(", ")), shape)
    }

    fn reduce(&mut self, x: &Tensor) -> Tensor {
        let longest = [(0..4).max_by_key(|&axis| x.shape[axis]).unwrap()];
        let axes = self.pick(&[&longest[..], &longest, &[2, 3]]);
        let shape = (0..4).map(|axis| if axes.contains(&axis) { 1 } else { x.shape[axis] }).collect();
        let operator = self.pick(&["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin"]);
        self.node(format!("{operator}<axes = {axes:?}>({})", x.name), shape)
    }
}
