//! Cuts a series of frames into the inputs of calls. A frame is a row of a table, the channels of a recording at one
//! instant, or one position of an array. No more than one window is held at a time.

use crate::reading::{Parameter, counted};
use crate::table::LabelCells;
use bytes::Bytes;
use kilnc_ir::{Elem, Error, Result, Scalar, Tensor};
use kilnc_nn::data::{Data, Strings, element_count};
use kilnc_nn::types::DataType;

#[derive(Clone)]
pub enum Item {
    Number(Scalar),
    Text(Bytes),
}

pub trait Frames {
    /// Appends the items of the next frame: those of each input in turn, and then any label.
    fn read(&mut self, items: &mut Vec<Item>) -> Result<()>;
}

/// How frames of some width lie in an input.
#[derive(Clone)]
pub struct Placement {
    pub width: usize,
    /// An open axis along which the frames lie has the extent 1 here.
    shape: Vec<usize>,
    along: Along,
}

#[derive(Clone, Copy, PartialEq)]
enum Along {
    /// One frame is the whole input.
    Nothing,
    Axis(usize),
    OpenAxis(usize),
    /// Frames of one item fill the input in row-major order.
    AllAxes,
}

impl Placement {
    /// For the rows of a table.
    pub fn of_rows(input: &Parameter, width: usize) -> Option<Placement> {
        let placed = |shape, along| Some(Placement { width, shape, along });
        let Some(extents) = &input.extents else { return placed(vec![1, width], Along::Axis(0)) };
        let mut shape = Vec::from_iter(extents.iter().map(|extent| extent.unwrap_or(1)));
        let size = element_count(&shape).filter(|&size| size > 0 && width > 0)?;
        // An open first axis is the batch, unless a row has nowhere else to go.
        let first = usize::from(shape.len() > 1 || width == 1);
        match Vec::from_iter((first..shape.len()).filter(|&axis| extents[axis].is_none()))[..] {
            [] => {}
            [axis] if width == size => return placed(shape, Along::OpenAxis(axis)),
            [axis] if width.is_multiple_of(size) => {
                shape[axis] = width / size;
                let along = if shape[0] == 1 { Along::Axis(0) } else { Along::Nothing };
                return placed(shape, along);
            }
            _ => return None,
        }
        let mut axes = input.streamed_axis.into_iter().chain(0..shape.len());
        match axes.find(|&axis| shape.get(axis).is_some_and(|extent| size / extent == width)) {
            Some(axis) if shape[axis] > 1 || axis == 0 => placed(shape, Along::Axis(axis)),
            _ if width == size => placed(shape, Along::Nothing),
            _ if width == 1 => placed(shape, Along::AllAxes),
            _ => None,
        }
    }

    /// For the channels of a recording: one axis is time, and the others hold the channels.
    pub fn of_channels(input: &Parameter, width: usize) -> Option<Placement> {
        let open_rank = [Some(1), None];
        let extents = input.extents.as_deref().unwrap_or(&open_rank);
        let shape = Vec::from_iter(extents.iter().map(|extent| extent.unwrap_or(1)));
        let size = element_count(&shape).filter(|&size| size > 0)?;
        let open = extents.iter().rposition(Option::is_none).filter(|&axis| axis > 0 || shape.len() == 1);
        let longest = (0..shape.len()).max_by_key(|&axis| shape[axis])?;
        let (axis, along) = match (input.streamed_axis, open) {
            (Some(axis), _) => (axis, Along::Axis(axis)),
            (None, Some(axis)) => (axis, Along::OpenAxis(axis)),
            (None, None) => (longest, Along::Axis(longest)),
        };
        (size / shape.get(axis)? == width).then_some(Placement { width, shape, along })
    }

    /// For an array that has the shape of a call but for one longer axis, which is also given. Axes of one element may be
    /// left out.
    pub fn of_array(input: &Parameter, array: &[usize]) -> Option<(Placement, usize)> {
        let shape = Vec::from_iter(input.extents.as_ref()?.iter().map(|extent| extent.unwrap_or(1)));
        let size = element_count(&shape).filter(|&size| size > 0)?;
        let long = |extents: &[usize]| Vec::from_iter(extents.iter().copied().filter(|&extent| extent != 1));
        let is_time = |axis: usize| input.streamed_axis.map_or(shape[axis] > 1, |streamed| streamed == axis);
        for axis in (0..shape.len()).filter(|&axis| is_time(axis)) {
            for own in (0..array.len()).filter(|&own| array[own] > shape[axis]) {
                if long(&shape[..axis]) == long(&array[..own])
                    && long(&shape[axis + 1..]) == long(&array[own + 1..])
                {
                    return Some((
                        Placement { width: size / shape[axis], shape, along: Along::Axis(axis) },
                        own,
                    ));
                }
            }
        }
        None
    }

    /// The frames in a call, unless the input takes any number.
    fn window(&self) -> Option<usize> {
        match self.along {
            Along::Nothing => Some(1),
            Along::Axis(axis) => Some(self.shape[axis]),
            Along::OpenAxis(_) => None,
            Along::AllAxes => Some(self.shape.iter().product()),
        }
    }

    /// The shape for a window of this length, and how many of a frame's items lie side by side in it.
    fn layout(&self, window: usize) -> (Vec<usize>, usize) {
        let mut shape = self.shape.clone();
        let (Along::Axis(axis) | Along::OpenAxis(axis)) = self.along else { return (shape, self.width) };
        shape[axis] = window;
        let run = shape[axis + 1..].iter().product();
        (shape, run)
    }
}

/// An input that the frames fill.
pub struct Target {
    pub input: Parameter,
    pub placement: Placement,
    pub data_type: DataType,
    /// A real zero, for what lies before the start or past the end.
    pub zero: Scalar,
}

impl Target {
    pub fn new(input: &Parameter, placement: Placement) -> Result<Target> {
        let data_type = input.data_type()?;
        let zero_point = input.quantization.map_or(0, |steps| steps.zero_point);
        let zero = Scalar::from_int(data_type.elem().unwrap_or(Elem::U8), zero_point.into());
        Ok(Target { input: input.clone(), placement, data_type, zero })
    }
}

pub enum Origin {
    Table { labels: Option<LabelCells> },
    Sound,
    Array,
}

impl Origin {
    fn frames(&self, count: usize) -> String {
        let noun = match self {
            Origin::Table { .. } => "row",
            Origin::Sound => "frame",
            Origin::Array => "position",
        };
        counted(count, noun)
    }
}

pub struct Windows {
    pub calls: usize,
    /// The samples in a call, where the first axis of the input counts them.
    pub batch: Option<usize>,
    /// How the file is read.
    pub notes: Vec<String>,
    /// What is left out at the end, or added there.
    pub misfit: Option<String>,
    origin: Origin,
    frames: Box<dyn Frames>,
    targets: Vec<Target>,
    frames_left: usize,
    window: usize,
    hop: usize,
    /// The frames that the next window starts with.
    kept: Vec<Item>,
}

impl Windows {
    /// There are `length` frames, and at least one target.
    pub fn new(
        frames: Box<dyn Frames>,
        length: usize,
        origin: Origin,
        targets: Vec<Target>,
        hop: Option<usize>,
    ) -> Result<Windows> {
        let Target { input, placement, .. } = &targets[0];
        let window_of = |target: &Target| target.placement.window().or(hop).unwrap_or(length);
        let window = window_of(&targets[0]);
        let takes = format!("a call takes {} for the input {}", origin.frames(window), input.title());
        if let Some(other) = targets.iter().find(|other| window_of(other) != window) {
            return Err(Error::new(format!("{takes}, but {} for {}", window_of(other), other.input.title()))
                .remedy("give each input its own file, with --input NAME=FILE"));
        }
        if hop.is_some_and(|hop| hop != window) && input.streamed_axis.is_some() {
            return Err(
                Error::new(format!("--stream sets the hop of '{}'", input.name())).remedy("leave --hop out")
            );
        } else if hop.is_some_and(|hop| hop > window) {
            return Err(Error::new(format!("--hop is longer than a window: {takes}")));
        }

        let is_table = matches!(origin, Origin::Table { .. });
        let is_series = input.has_state || hop.is_some();
        let is_batch = is_table && !is_series && placement.along == Along::Axis(0);
        let has = format!("it has {}, and {takes}", origin.frames(length));
        if is_batch && !length.is_multiple_of(window) {
            return Err(Error::new(has).remedy(
                "drop the last rows, or export the model with an open batch; if the rows are a series, give --hop",
            ));
        } else if !is_series && !is_batch && window > 1 && length > window {
            return Err(Error::new(has).remedy(format!(
                "to cut it into windows, give --hop {window}, or less for windows that overlap"
            )));
        }

        let hop = hop.unwrap_or(window);
        // A stream starts from silence, as its state does. Other windows start full.
        let silence = if input.has_state { window - hop } else { 0 };
        let mut notes = Vec::new();
        let (calls, misfit) = match (length + silence).checked_sub(window) {
            Some(later) => {
                let rest = later % hop;
                let misfit = format!("the end is left out, as it fills no hop: {}", origin.frames(rest));
                (later / hop + 1, (rest > 0).then_some(misfit))
            }
            None if matches!(origin, Origin::Sound) => {
                (1, Some(format!("{has}, so silence is added at the end")))
            }
            None => return Err(Error::new(has).remedy("check the columns, or give more rows")),
        };
        if window > 1 && !is_batch {
            notes.push(format!("{takes}, so it makes {}", counted(calls, "call")));
        }
        let is_one_of_a_batch = !input.has_state && placement.layout(window).0.first() == Some(&1);
        let batch = if is_batch { Some(window) } else { is_one_of_a_batch.then_some(1) };
        let mut windows = Windows {
            calls,
            batch,
            notes,
            misfit,
            origin,
            frames,
            targets,
            frames_left: length,
            window,
            hop,
            kept: Vec::new(),
        };
        (0..silence).for_each(|_| windows.add_silence());
        Ok(windows)
    }

    pub fn label_cells(&self) -> Option<&LabelCells> {
        if let Origin::Table { labels } = &self.origin { labels.as_ref() } else { None }
    }

    pub fn has_labels(&self) -> bool {
        self.label_cells().is_some()
    }

    /// The positions of the inputs that it fills.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.targets.iter().map(|target| target.input.position)
    }

    fn add_silence(&mut self) {
        let label = self.has_labels().then(|| Item::Text(Bytes::new()));
        for target in &self.targets {
            self.kept.extend(std::iter::repeat_n(Item::Number(target.zero), target.placement.width));
        }
        self.kept.extend(label);
    }

    /// Puts the next call's values in their places, and gives its labels.
    pub fn fill(&mut self, inputs: &mut [Data]) -> Result<Option<Data>> {
        let widths = self.targets.iter().map(|target| target.placement.width);
        let frame_width = widths.sum::<usize>() + usize::from(self.has_labels());
        while self.kept.len() < self.window * frame_width {
            if self.frames_left == 0 {
                self.add_silence();
            } else {
                self.frames.read(&mut self.kept)?;
                self.frames_left -= 1;
            }
        }
        let frames = Vec::from_iter(self.kept.chunks(frame_width));
        let mut start = 0;
        for Target { input, placement, data_type, .. } in &self.targets {
            let (shape, run) = placement.layout(self.window);
            let runs = (start..start + placement.width).step_by(run);
            let items =
                runs.flat_map(|first| frames.iter().flat_map(move |frame| &frame[first..first + run]));
            inputs[input.position] = gathered(*data_type, shape, items);
            start += placement.width;
        }
        // Each row of a batch has its label, and a window has that of its last row.
        let labelled = &frames[self.window - self.batch.unwrap_or(1)..];
        let labels = labelled.iter().map(|frame| &frame[start]);
        let labels = self.has_labels().then(|| gathered(DataType::String, vec![labelled.len()], labels));
        self.kept.drain(..self.hop * frame_width);
        Ok(labels)
    }
}

/// Silence is an empty string among strings.
fn gathered<'a>(data_type: DataType, shape: Vec<usize>, items: impl Iterator<Item = &'a Item>) -> Data {
    let number = |item: &Item| if let Item::Number(number) = item { Some(*number) } else { None };
    let text = |item: &Item| if let Item::Text(text) = item { text.clone() } else { Bytes::new() };
    match data_type {
        DataType::Elem(elem) => Data::Tensor(Tensor::new(elem, &shape, items.filter_map(number))),
        DataType::String => Data::Strings(Strings { shape, values: items.map(text).collect() }),
    }
}
