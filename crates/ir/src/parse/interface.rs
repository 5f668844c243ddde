//! Reads a whole program: its dimensions, ports and states around its nodes.

use super::tokens::{Token, Tokens};
use super::{Parsed, Parser, fault, variant};
use crate::{Buffer, Labels, Port, PortElem, Program, Quantization, Role, State, StateKind, Symbol, Value};

impl Parser {
    /// Also gives the line of each node.
    pub(super) fn program(&mut self) -> Parsed<(Program, Vec<usize>)> {
        let mut program = Program::default();
        while self.tokens.take("dim") {
            program.dims.push(self.dim()?);
        }
        while self.tokens.take("input") {
            program.inputs.push(self.port(Parser::new_value)?);
        }
        while self.tokens.take("state") {
            program.states.push(self.state()?);
        }
        let mut node_lines = Vec::new();
        while let Some((node, line)) = self.next_node(&["output", "keep"])? {
            program.nodes.push(node);
            node_lines.push(line);
        }
        while self.tokens.take("output") {
            program.outputs.push(self.port(Parser::known_value)?);
        }
        for state in &mut program.states {
            self.kept(state)?;
        }
        while self.tokens.take("share") {
            program.shared_buffers.push(self.shared_buffers(&program)?);
        }
        if *self.tokens.peek() != Token::End {
            return self.tokens.expected("the end");
        }
        Ok((program, node_lines))
    }

    fn dim(&mut self) -> Parsed<Symbol> {
        let line = self.tokens.line();
        let size = self.size_declaration()?;
        let most = if self.tokens.take("<=") { Some(self.tokens.number()?) } else { None };
        if size.least < 0 || most.is_some_and(|most| most < size.least) {
            return fault(line, format!("{} can have no value", size.name));
        }
        let symbol = Symbol::open(size.own_name(), size.least, most);
        self.symbols.insert(size.name, symbol.clone());
        Ok(symbol)
    }

    /// A tensor that is defined already. Its type may be repeated.
    fn known_value(&mut self) -> Parsed<Value> {
        let line = self.tokens.line();
        let value = self.value_by_name()?;
        if self.tokens.take(":") {
            let elem = self.tokens.elem()?;
            if elem != value.elem() || self.shape()? != value.shape() {
                return fault(line, format!("the tensor is {value}"));
            }
        }
        Ok(value)
    }

    fn port(&mut self, value: fn(&mut Parser) -> Parsed<Value>) -> Parsed<Port> {
        let name = self.tokens.quoted()?;
        let mut buffers = Vec::new();
        while buffers.is_empty() || self.tokens.take(",") {
            buffers.push(Buffer { role: self.role()?, value: value(self)? });
        }
        let mut port = Port::tensor(&name, buffers[0].value.clone());
        port.buffers = buffers;
        if self.tokens.take("as") {
            port.elem = if self.tokens.take("string") {
                PortElem::String
            } else {
                PortElem::Number(self.tokens.elem()?)
            };
            port.shape = self.shape()?;
        }
        if self.tokens.take("quantization") {
            self.tokens.expect("(")?;
            let scale = self.tokens.number()?;
            self.tokens.expect(",")?;
            port.quantization = Some(Quantization { scale, zero_point: self.tokens.number()? });
            self.tokens.expect(")")?;
        }
        if self.tokens.take("labels") {
            self.tokens.expect("(")?;
            port.labels = Some(match self.tokens.peek() {
                Token::Quoted(_) => {
                    Labels::Strings(self.tokens.list(")", |tokens| Ok(tokens.quoted()?.into_bytes()))?)
                }
                _ => Labels::Ints(self.tokens.list(")", Tokens::number)?),
            });
        }
        Ok(port)
    }

    fn role(&mut self) -> Parsed<Role> {
        let Token::Word(word) = self.tokens.peek() else { return Ok(Role::Data) };
        let Some(role) = variant(&[Role::Lengths, Role::Shape, Role::Count, Role::Present], word) else {
            return self.tokens.expected("a tensor");
        };
        self.tokens.skip();
        Ok(role)
    }

    fn state(&mut self) -> Parsed<State> {
        let name = self.tokens.quoted()?;
        let before = self.new_value()?;
        let initial = if self.tokens.take("=") { Some(self.tokens.tensor()?) } else { None };
        Ok(State { name, kind: StateKind::Variable, after: before.clone(), before, initial })
    }

    fn kept(&mut self, state: &mut State) -> Parsed<()> {
        self.tokens.expect("keep")?;
        if *self.tokens.peek() != Token::Quoted(state.name.clone()) {
            return self.tokens.expected(&format!("the state {:?}", state.name));
        }
        self.tokens.skip();
        state.after = self.known_value()?;
        if self.tokens.take("as") {
            state.kind = self.state_kind()?;
        }
        Ok(())
    }

    fn state_kind(&mut self) -> Parsed<StateKind> {
        let line = self.tokens.line();
        let word = self.tokens.word()?;
        let has_details = self.tokens.take("(");
        let kind = match (&*word, has_details) {
            ("variable", false) => return Ok(StateKind::Variable),
            ("resource", false) => return Ok(StateKind::Resource),
            ("ring", false) => return Ok(StateKind::Ring),
            ("position", false) => return Ok(StateKind::Position),
            ("carried", true) => {
                let output = self.tokens.quoted()?;
                let growing_axis = if self.tokens.take(",") { Some(self.tokens.number()?) } else { None };
                StateKind::Carried { output, growing_axis }
            }
            ("length", true) => {
                let symbol = self.symbol_by_name()?;
                self.tokens.expect(",")?;
                StateKind::Length { symbol, next: self.next_index()? }
            }
            ("count", true) => StateKind::Count { most: self.tokens.number()? },
            ("window", true) => {
                let axis = self.tokens.number()?;
                self.tokens.expect(",")?;
                StateKind::Window { axis, hop: self.tokens.number()? }
            }
            _ => return fault(line, format!("there is no such kind of state as this `{word}`")),
        };
        self.tokens.expect(")")?;
        Ok(kind)
    }

    fn shared_buffers(&mut self, program: &Program) -> Parsed<(usize, usize)> {
        let line = self.tokens.line();
        let input = self.tokens.number()?;
        self.tokens.expect(",")?;
        let output = self.tokens.number()?;
        if input >= Port::buffers_of(&program.inputs).len()
            || output >= Port::buffers_of(&program.outputs).len()
        {
            return fault(line, "there is no such buffer");
        }
        Ok((input, output))
    }
}
