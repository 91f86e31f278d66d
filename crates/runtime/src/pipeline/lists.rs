//! A call with a list for each `Tensor`. It is planned as though each list were one long tensor.

use kfuse_device::{emulator::Allowance, skeleton::launch::ListTable};
use kfuse_plan::{Extent, Grouping, KernelVariant, Passing, ValueId};

use super::{
    Request,
    binding::Checker,
    launches::Launches,
    locations::{Location, Locations},
    overlap,
};
use crate::{
    AnyView, Argument, Backend, Device, Result, Shape,
    arena::Lease,
    command::Command,
    engine::{Engine, Scratch},
    error, require,
};

/// Their arrays then take a few MiB.
const MOST_MEMBERS: usize = 1 << 16;

/// A list's members, or else the one argument of a scalar or a number.
pub type Members<'a> = Vec<Argument<'a>>;

/// The lists of a checked call, without their empty members.
struct Lists {
    lengths: Vec<usize>,
    /// Each `Tensor` input, with its members' addresses.
    addresses: Vec<(ValueId, Vec<u64>)>,
}

impl Request {
    /// Queues the work on `operands`, which are the inputs and then the outputs.
    pub fn run_on_lists(&self, device: &Device, operands: &[Members]) -> Result<()> {
        self.execute_lists(device, operands, true, None)
    }

    pub(super) fn execute_lists(
        &self,
        device: &Device,
        operands: &[Members],
        launches: bool,
        lease: Option<&mut Lease>,
    ) -> Result<()> {
        let (name, graph) = (self.pipeline.name(), &self.pipeline.program().graph);
        require!(graph.takes_lists, "`{name}` takes no lists: give it the option `lists`");
        self.pipeline.facts(self.precision)?;
        self.check_count(operands.len())?;
        let lists = self.check_lists(device, operands)?;
        let joined = Shape::new(&[lists.lengths.iter().sum()])?;
        let outline = |id: ValueId| {
            (if graph.values[id].extent == Extent::Full { joined } else { Shape::SCALAR }, 0)
        };
        let outlines: Vec<(Shape, u64)> = (0..graph.inputs().count()).map(outline).collect();
        let mut bound = Locations::new(self.pipeline, self.precision, &*outlines)?;
        for ((_, id, _), members) in self.declared().zip(operands) {
            match members[..] {
                _ if graph.values[id].extent == Extent::Full => {}
                [Argument::Number(_, bits)] => bound.values[id] = Location::number(bits),
                _ => bound.values[id] = Location::contiguous(view(&members[0]).address(), &[])?,
            }
        }
        let views = operands.iter().flatten().filter_map(Argument::view);
        self.queue(device, &mut bound, (views, launches, lease), |call, engine, bound, grouping| {
            call.make_listed(engine, bound, grouping, lists)
        })
    }

    fn check_lists(&self, device: &Device, operands: &[Members]) -> Result<Lists> {
        let (name, graph) = (self.pipeline.name(), &self.pipeline.program().graph);
        let (checker, mut lists) =
            (Checker { name, device, precision: self.precision }, Vec::new());
        for ((operand, id, passing), members) in self.declared().zip(operands) {
            let value = &graph.values[id];
            members.iter().try_for_each(|it| checker.operand(operand, value, passing, it))?;
            match &members[..] {
                _ if value.extent == Extent::Full => lists.push((operand, id, members)),
                [one] => one.view().map_or(Ok(()), |it| {
                    checker.shape(operand, value.extent, passing, it.shape(), &[])
                })?,
                _ => {
                    return Err(error!(
                        Input,
                        "`{name}`: `{operand}` is a scalar, and takes no list"
                    ));
                }
            }
        }
        let (first_name, _, first) = lists[0];
        require!(
            first.len() <= MOST_MEMBERS,
            "`{name}`: a list has at most {MOST_MEMBERS} members, and `{first_name}` has {}: join some",
            first.len()
        );
        for &(operand, _, members) in &lists {
            require!(
                members.len() == first.len(),
                "`{name}`: `{operand}` has {} members, and `{first_name}` has {}: give each list as many",
                members.len(),
                first.len()
            );
            for (at, (own, like)) in members.iter().zip(first).enumerate() {
                let (own, like) = (view(own).layout, view(like).layout);
                require!(
                    own.shape == like.shape,
                    "`{name}`: `{operand}[{at}]` has shape {}, and must have the {} of `{first_name}[{at}]`",
                    own.shape,
                    like.shape
                );
                let is_dense = own.is_one_to_one() && own.span() == own.shape.elements();
                require!(
                    own.shape.elements() == 0
                        || is_dense && own.strides_from(0) == like.strides_from(0),
                    "`{name}`: `{operand}[{at}]` must have no gaps, and the strides of `{first_name}[{at}]`: make both contiguous"
                );
            }
        }
        let reaches = self.declared().zip(operands).flat_map(|((operand, _, passing), members)| {
            members.iter().filter_map(Argument::view).map(move |it| {
                let bytes = (it.shape().elements() * it.dtype().size()) as u64;
                (operand, it.address()..it.address() + bytes, passing == Passing::InPlace)
            })
        });
        overlap::refuse(name, reaches)?;
        let addresses = lists
            .iter()
            .map(|&(_, id, members)| (id, filled(members).map(AnyView::address).collect()));
        Ok(Lists {
            lengths: filled(first).map(|it| it.shape().elements()).collect(),
            addresses: addresses.collect(),
        })
    }
}

fn view<'a, 'b>(argument: &'a Argument<'b>) -> &'a AnyView<'b> {
    argument.view().expect("it was checked to be an array")
}

fn filled<'a, 'b>(members: &'a Members<'b>) -> impl Iterator<Item = &'a AnyView<'b>> {
    members.iter().map(view).filter(|it| it.shape().elements() > 0)
}

impl Launches<'_> {
    fn make_listed(
        &mut self,
        engine: &mut Engine,
        bound: &mut Locations<[(Shape, u64)]>,
        grouping: &Grouping,
        Lists { lengths, mut addresses }: Lists,
    ) -> Result<()> {
        let (pipeline, graph) = (self.request.pipeline, bound.graph());
        let is_list = |&id: &ValueId| graph.values[id].extent == Extent::Full;
        self.in_scratch(engine, Scratch::Temporaries, |start| {
            bound.place_temporaries(grouping, start, |_| false)
        })?;
        for id in grouping.slots.iter().flatten().copied().filter(is_list) {
            let members = lengths.iter().scan(bound.values[id].address, |next, length| {
                Some(std::mem::replace(next, *next + (length * bound.size(id)) as u64))
            });
            addresses.push((id, members.collect()));
        }
        let bytes = ListTable::bytes(lengths.len(), addresses.len());
        let room = engine.scratch(Scratch::Packed, bytes)?;
        let (address, mut table) = (room.address, ListTable::new(room.address, &lengths));
        self.scratch.push(room);
        for (id, members) in &addresses {
            bound.values[*id] =
                Location::contiguous(table.push(members.iter().copied()), bound.shapes.of(*id))?;
        }
        bound.place_overwrites();
        self.commands.push(Command::Upload { address, words: table.words().into() });

        for step in &grouping.steps {
            let (kernel, compiled) = (
                &pipeline.program().kernels[step.kernel],
                &pipeline.facts(self.request.precision)?[step.kernel],
            );
            let target = bound.target(kernel)?;
            let Some(variant) =
                compiled.facts.variants.iter().position(|&it| it == KernelVariant::Listed)
            else {
                self.alone(engine, compiled, target)?;
                continue;
            };
            let mut part = target.listed(&compiled.facts, &table, self.setting(engine))?;
            let mut allowances = Vec::new();
            for (at, id) in kernel.operands().enumerate().filter(|it| is_list(&it.1)) {
                // The operand's own address leads into the table.
                part.target.places[at].span = 0;
                let same = addresses
                    .iter()
                    .find(|it| bound.values[it.0].address == bound.values[id].address);
                let members = same.expect("every list has an array").1.iter().zip(&lengths);
                let (element_bytes, is_writable) = (bound.size(id), at >= kernel.loads.len());
                let each = members.map(|(&address, length)| Allowance {
                    address,
                    bytes: length * element_bytes,
                    element_bytes,
                    is_writable,
                });
                allowances.extend(each.take_while(|_| self.device.backend() == Backend::Emulator));
            }
            self.push(engine, (compiled.code[variant], part.geometry()), &mut [part], 0)?;
            if let (Some(Command::Launch(launch)), Backend::Emulator) =
                (self.commands.last_mut(), self.device.backend())
            {
                allowances.push(Allowance { address, bytes, element_bytes: 8, is_writable: false });
                launch.allowances.extend(allowances);
                launch.allowances.sort_by_key(|it| !it.is_writable);
            }
        }
        Ok(())
    }
}
