//! Holds each stage's accesses against those of the stages before it.

use super::{
    Merge, between,
    cells::{Cell, as_quotient, as_remainder},
    overlap::Relation,
    reach,
    stage::Use,
};
use crate::{cuda::types, poly::Poly};

type Placed<'a> = (usize, &'a Use<'a>);

impl<'a> Merge<'a> {
    /// Each use of stage `index`, after each use of an earlier stage such that one of the two writes.
    fn conflicts(&self, index: usize) -> Vec<[Placed<'a>; 2]> {
        let of = |wanted: &dyn Fn(usize) -> bool| {
            let mut distinct: Vec<Placed> = Vec::new();
            for (stage, it) in self.uses().filter(|it| wanted(it.0)) {
                let key = |it: &'a Use| {
                    (
                        &it.access.pointer,
                        it.access.is_written,
                        &it.access.bounds,
                        it.access.is_in_stride_loop,
                    )
                };
                if distinct.iter().all(|known| (known.0, key(known.1)) != (stage, key(it))) {
                    distinct.push((stage, it));
                }
            }
            distinct
        };
        let (earlier, later) = (of(&|it| it < index), of(&|it| it == index));
        let pairs =
            later.into_iter().flat_map(|second| earlier.iter().map(move |&first| [first, second]));
        pairs.filter(|pair| pair.iter().any(|it| it.1.access.is_written)).collect()
    }

    /// Whether only one thread makes both accesses, if their arguments start `gap` bytes apart.
    fn share_one_element(&self, [first, second]: [Placed; 2], gap: &Poly) -> bool {
        let (Some(own), Some(other)) = (self.cell(first.0, first.1), self.cell(second.0, second.1))
        else {
            return false;
        };
        // Atomic updates do not race, so nothing shows that a stride of theirs is above 0.
        let may_collide = [(first, &own), (second, &other)].iter().any(|(it, cell)| {
            it.1.access.is_atomic && cell.slopes.iter().any(|it| it.constant().is_none())
        });
        !may_collide
            && own.stays_with(&Cell { start: &other.start + gap, ..other }, &self.counts)
            && self.is_in_step(second)
    }

    /// Whether no element of a stage uses what another of its elements writes.
    pub(super) fn keeps_to_its_elements(&self, index: usize) -> bool {
        let uses = || self.stages[index].uses.iter();
        uses().filter(|it| it.access.is_written && !it.access.is_atomic).all(|written| {
            uses().filter(|it| it.root == written.root).all(|it| {
                self.share_one_element([(index, written), (index, it)], &(&it.base - &written.base))
            })
        })
    }

    /// In a last stage whose threads work together, an access must come where the earlier stages have just run.
    fn is_in_step(&self, (index, it): Placed) -> bool {
        let (stage, axis) = (self.stages[index], &self.shape(index).axes[0]);
        let all = self.counts.iter().fold(Poly::from(1), |all, it| &all * it);
        let bounds =
            it.access.bounds.iter().map(|it| Some(&it.1)).chain((!axis.is_strided).then_some(None));
        self.body(index).is_some()
            || it.access.is_in_stride_loop == axis.is_strided
                && bounds.into_iter().any(|it| reach(stage, 0, it, axis.is_strided).0.is(&all))
    }

    pub(super) fn check_dependences(&self, index: usize) -> Result<(), String> {
        let mut conflicts = self.conflicts(index);
        conflicts.retain(|[first, second]| first.1.root == second.1.root);
        // Within one kernel, a C compiler takes arrays of different types to be apart.
        for &pair in conflicts.iter().filter(|_| !self.host.is_rust()) {
            if let [Some(first), Some(second)] = pair.map(|it| it.1.access.pointer.scalar)
                && first.replace('u', "i") != second.replace('u', "i")
            {
                return Err(format!(
                    "{} are one array, which is used as `{first}` and as `{second}`",
                    self.arguments(pair)
                ));
            }
        }
        let Some([first, second]) = conflicts
            .into_iter()
            .find(|&[a, b]| !self.share_one_element([a, b], &(&b.1.base - &a.1.base)))
        else {
            return Ok(());
        };
        let [earlier, later] = [first, second].map(|(stage, it)| {
            let verb = if it.access.is_written { "writes" } else { "reads" };
            format!(
                "`{}` {verb} {}",
                self.stages[stage].name(),
                self.stages[stage].kernel.file.cite(it.span)
            )
        });
        Err(match () {
            _ if first.1.base != second.1.base => {
                format!("{} overlap: {earlier}, and {later}", self.arguments([first, second]))
            }
            _ if !self.is_in_step(second) && self.cell(second.0, second.1).is_some() => {
                format!("{later} over another range than the one in which {earlier}")
            }
            _ if first.1.access.is_atomic => {
                format!("{later}, which is complete only when every thread has run: {earlier}")
            }
            _ if !self.share_one_element([first, first], &0.into()) => {
                format!("{earlier}, which is not the thread's own element, and {later}")
            }
            _ => format!(
                "{later}, which is not the thread's own element but a neighbour's, and {earlier}"
            ),
        })
    }

    fn argument(&self, (stage, it): Placed) -> String {
        it.operand
            .map(|at| self.stages[stage].operands[at].text(self.host.found))
            .unwrap_or_default()
    }

    fn arguments(&self, [first, second]: [Placed; 2]) -> String {
        let place = self.host.found.file.place(self.stages[second.0].span.start);
        format!(
            "the arguments `{}` and `{}` ({place})",
            self.argument(first),
            self.argument(second)
        )
    }

    /// Arrays with different names must be apart, or else harmless if they are one.
    pub(super) fn check_overlaps(&mut self) -> Result<(), String> {
        let roots: Vec<(&str, bool)> =
            self.uses().map(|(_, it)| (&*it.root, it.access.is_written)).collect();
        let is_apart = |first: &str, second: &str| {
            first == second || self.host.relation(first, second) == Relation::Apart
        };
        self.is_restricted = roots
            .iter()
            .filter(|it| it.1)
            .all(|written| roots.iter().all(|it| is_apart(written.0, it.0)));
        for pair @ [first, second] in
            (1..self.stages.len()).flat_map(|it| self.conflicts(it)).collect::<Vec<_>>()
        {
            let relation = if first.1.root == second.1.root {
                continue;
            } else {
                self.host.relation(&first.1.root, &second.1.root)
            };
            let (is_harmless, in_one_launch) =
                (self.share_one_element(pair, &0.into()), self.in_one_launch(pair));
            match relation {
                Relation::Apart => {}
                // A launch that is given both would race with itself, unless they are apart or are one.
                Relation::Unproven
                    if in_one_launch.is_some_and(|may_be_one| is_harmless || !may_be_one) => {}
                Relation::Unproven if let Some(test) = self.test_for(pair) => {
                    if !self.tests.iter().any(|it| it.contains(&test[0]) && it.contains(&test[1])) {
                        self.tests.push(test);
                    }
                }
                Relation::Unproven => {
                    let remedy = if self.host.is_rust() {
                        "take the written one as `&mut`"
                    } else {
                        "if they never do, declare them `__restrict__` in the host's function"
                    };
                    return Err(format!("{} may overlap; {remedy}", self.arguments(pair)));
                }
                Relation::Suspect(why) => {
                    return Err(format!("{} may overlap, since {why}", self.arguments(pair)));
                }
            }
        }
        Ok(())
    }

    /// If some launch writes one of the two arrays and uses the other: whether it would work on one array.
    fn in_one_launch(&self, [first, second]: [Placed; 2]) -> Option<bool> {
        let pairs = (0..self.stages.len()).flat_map(|stage| {
            let firsts: Vec<Placed> = self
                .uses()
                .filter(|it| {
                    it.0 == stage && (&it.1.root, &it.1.base) == (&first.1.root, &first.1.base)
                })
                .collect();
            let seconds = self.stages[stage]
                .uses
                .iter()
                .filter(move |it| (&it.root, &it.base) == (&second.1.root, &second.1.base));
            seconds.flat_map(move |b| firsts.clone().into_iter().map(move |a| [a, (stage, b)]))
        });
        let pairs = pairs.filter(|pair| pair.iter().any(|it| it.1.access.is_written));
        pairs.map(|pair| self.share_one_element(pair, &0.into())).reduce(|a, b| a && b)
    }

    /// Each argument with its count of elements, in the host's own terms.
    fn test_for(&self, pair: [Placed; 2]) -> Option<[String; 2]> {
        let [first, second] = pair.map(|it| {
            let range = format!("{}, {}", self.argument(it), self.host_text(&self.footprint(it)?)?);
            let is_typed = self.stages[it.0].operands[it.1.operand?].ty.name != "void";
            (is_typed && between::is_steady(self.host, &self.stages, &range)).then_some(range)
        });
        Some([first?, second?]).filter(|_| !self.host.is_rust())
    }

    /// The elements from its argument's start that a use can reach, if that is known.
    pub fn footprint(&self, (stage, it): Placed) -> Option<Poly> {
        let size = &it.access.pointer.size;
        let index = self.mapped(stage, &it.access.pointer.offset).divided_exactly(size)?;
        let all = self.counts.iter().fold(Poly::from(1), |all, it| &all * it);
        let is_element = |number: &Poly| {
            self.stages[stage].shape.is_ok()
                && *number == self.mapped(stage, &crate::poly::Symbol::Coordinate(0).into())
        };
        match (self.cell(stage, it), as_remainder(&index), as_quotient(&index)) {
            (Some(cell), ..) if cell.start.constant() >= Some(0) => {
                let end = (&cell.extent(&self.counts)? + &cell.start).divided_exactly(size)?;
                // The last element's cell may end short of a whole pitch.
                Some(if end.constant().is_none() && end.constant_term() < 0 {
                    &end - &end.constant_term().into()
                } else {
                    end
                })
            }
            (_, Some((number, divisor)), _) if is_element(&number) && divisor.is_uniform() => {
                Some(divisor)
            }
            (_, _, Some((number, divisor))) if is_element(number) && divisor.is_uniform() => {
                Some(all.div_ceil(divisor))
            }
            _ => None,
        }
    }

    /// `number` as a multiple of one or two of the launches' integer arguments.
    fn host_text(&self, number: &Poly) -> Option<String> {
        let integers = self.stages.iter().flat_map(|it| &it.operands).filter(|it| {
            it.array.is_none()
                && types::scalar(&it.ty.name).is_some()
                && !types::is_float(&it.ty.name)
        });
        let known: Vec<(Poly, String)> =
            integers.map(|it| (it.value.number(), it.text(self.host.found))).collect();
        let bracketed = |text: &str| {
            if crate::tokens::tokens(text).count() > 1 {
                format!("({text})")
            } else {
                text.to_owned()
            }
        };
        let products = known.iter().flat_map(|a| {
            known
                .iter()
                .map(move |b| (&a.0 * &b.0, format!("size_t({}) * {}", a.1, bracketed(&b.1))))
        });
        let multiple = |(value, text): (Poly, String)| match number
            .divided_exactly(&value)
            .and_then(|it| it.constant())
            .or((*number == value).then_some(1))?
        {
            1 => Some(text),
            times => Some(format!("size_t({times}) * {}", bracketed(&text))).filter(|_| times > 0),
        };
        let rounded_up = || {
            let (above, divisor) = as_quotient(number)?;
            let (count, divisor) = (
                self.host_text(&(&(above - divisor) + &1.into()))?,
                bracketed(&self.host_text(divisor)?),
            );
            Some(format!("({count} + {divisor} - 1) / {divisor}"))
        };
        number
            .constant()
            .map(|it| it.to_string())
            .or_else(|| known.iter().cloned().chain(products).find_map(multiple))
            .or_else(rounded_up)
    }
}
