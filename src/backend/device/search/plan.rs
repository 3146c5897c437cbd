//! One batch of a search: for each page of the shortlists, walk the atoms, sort, and emit.
//!
//! No launch reads a list that it writes. Products fill the candidates, and each other stage reads
//! one of two kept lists and writes the other.

use std::ops::Range;

use super::{
    launch::{
        CountedBy, EmitArgs, Form, Launch, ListArgs, ListStage, Lists, Operands, Plan, Quantise,
        RUN, Rescore, Screening,
    },
    operands,
};
use crate::{
    Result,
    backend::{Backend, Chosen, MatrixView, Scratch, Search, View},
    memory::split,
    plan::search::{
        Format, Screen,
        tiles::{MAX_FLOPS_AT_ONCE, ROW_STATE, SCREENING_HEAD, Tiling},
    },
    results::Rank,
};

/// `codes` is the copy that the tiling's screen reads, if this batch is to use that.
pub(crate) fn plan(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    op: &Search<'_>,
    codes: Option<&MatrixView>,
) -> Result<Plan> {
    let (rows, tiling) = (op.rows.rows(), op.tiling);
    let screen = tiling.screen.zip(codes);
    let listed =
        screen.map(|(screen, _)| if screen == Screen::Bytes { tiling.atoms } else { rows });
    let screening = listed.map(|listed| screening(backend, scratch, listed)).transpose()?;
    let mut each_row = |name, words: usize| scratch.get(backend, name, rows * words);
    let lists = Lists {
        states: each_row("row states", ROW_STATE)?,
        counts: each_row("candidate counts", 1)?,
        candidates: each_row("candidates", 2 * tiling.atoms)?,
        subset: subset(op),
        screening,
    };
    let kept = [each_row("kept", 2 * tiling.kept())?, each_row("winners", 2 * tiling.kept())?];
    let clear = lists.screening.as_ref().map(|all| Launch::Clear(all.slice(0..SCREENING_HEAD)));
    let reach = backend.limits().reach().min(1 << 30);
    let mut batch = Batch { op, reach, kept, launches: Vec::from_iter(clear), flops: 0, sifts: 0 };

    let mut pass = Pass::Plain;
    match screen.zip(lists.screening.as_ref()) {
        Some(((Screen::Bytes, codes), screening)) => pass = Pass::Sift { codes, screening },
        Some(((screen, codes), _)) => {
            let room = scratch.get(backend, "rows' codes", screen.words(rows, op.rows.width()))?;
            let most = backend.limits().rows_per_binding(op.atoms.records.width())?;
            batch.screen(Codes { screen, rows: &room, atoms: codes }, most);
            pass = if screen == Screen::Packed { Pass::Retry } else { Pass::Plain };
        }
        None => {}
    }
    split(0..op.top().max(1), tiling.page).for_each(|page| batch.fill(page, pass));
    Ok(Plan { lists, launches: batch.launches })
}

/// The words of [`Screening`], with room for a list of this length.
pub(crate) fn screening(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    listed: usize,
) -> Result<View> {
    scratch.get(backend, "screening", SCREENING_HEAD + listed)
}

fn subset(op: &Search<'_>) -> Option<View> {
    op.atoms.subset.as_ref()?.on_device().cloned()
}

/// What a walk of the atoms does with each tile.
#[derive(Clone, Copy)]
enum Pass<'a> {
    Plain,
    /// After the first tile, it scores only what the bytes let through.
    Sift {
        codes: &'a MatrixView,
        screening: &'a View,
    },
    /// It keeps upper bounds.
    Estimate(Codes<'a>),
    /// It carries on from the rescored lists, and scores only the rows that are not certified.
    Retry,
}

#[derive(Clone, Copy)]
struct Codes<'a> {
    screen: Screen,
    rows: &'a View,
    atoms: &'a MatrixView,
}

impl Codes<'_> {
    /// Those of the rows, and those that a launch over some atoms takes.
    fn views(&self, atoms: Range<usize>) -> [View; 2] {
        let records = if self.screen == Screen::Halves { 0..self.atoms.rows() } else { atoms };
        [self.rows.clone(), self.atoms.view(records)]
    }
}

struct Batch<'a> {
    op: &'a Search<'a>,
    /// The most words that one launch emits.
    reach: usize,
    /// The list that holds the best so far, and the one that the next stage will write.
    kept: [View; 2],
    launches: Vec<Launch>,
    /// Since the last flush.
    flops: u64,
    sifts: u32,
}

impl Batch<'_> {
    /// Fills these places of each shortlist.
    fn fill(&mut self, page: Range<usize>, pass: Pass<'_>) {
        let args = self.walk(page.clone(), pass);
        self.list(ListStage::Sort, args);
        if page.len() > RUN {
            self.list(ListStage::Merge, args);
        }
        self.emit(page);
    }

    /// Finds the best atoms of all the rows that a screen for many can certify. A launch reaches at
    /// `most` so many atoms.
    fn screen(&mut self, codes: Codes<'_>, most: usize) {
        let (op @ Search { atoms, .. }, rows) =
            (self.op, self.op.rows.view(0..self.op.rows.rows()));
        let form = if codes.screen == Screen::Halves { Form::RowHalves } else { Form::Bytes };
        let quantise = Quantise::new(form, Format::plain(atoms.width()), rows, codes.rows.clone());
        self.launches.push(Launch::Quantise(quantise));
        let args = self.walk(0..op.tiling.places, Pass::Estimate(codes));

        let mut rest = 0..atoms.count;
        while !rest.is_empty() {
            let most =
                if codes.screen == Screen::Halves { rest.len() } else { rest.len().min(most) };
            let places = operands::together(atoms, rest.start..rest.start + most);
            rest.start = places.end;
            let (operands, is_last) = (operands::of(op, places), rest.is_empty());
            let (top, codes, kept) = (op.top(), codes.views(0..1), self.kept.clone());
            let rescore = Rescore { args, top, operands, is_last, codes, kept };
            self.launches.push(Launch::Rescore(Box::new(rescore)));
            self.kept.reverse();
        }
    }

    /// Leaves these places of each row's list in the kept list, unsorted.
    fn walk(&mut self, page: Range<usize>, pass: Pass<'_>) -> ListArgs {
        let (tiling, atoms) = (self.op.tiling, self.op.atoms.scored());
        let args = ListArgs {
            rows: self.op.rows.rows() as u32,
            by_magnitude: (self.op.rank == Rank::Magnitude).into(),
            page: page.len() as u32,
            capacity: tiling.atoms as u32,
            room: tiling.kept() as u32,
            ..ListArgs::default()
        };
        // A retry seldom has any row, so what counts is the number of its launches.
        let is_retry = matches!(pass, Pass::Retry);
        let first_atoms = if is_retry { tiling.atoms } else { tiling.first_atoms };
        for tile in (Tiling { first_atoms, ..tiling }).walk(atoms) {
            let pass = match pass {
                Pass::Sift { .. } if tile.start == 0 => Pass::Plain,
                pass => pass,
            };
            let mut rest = tile.clone();
            while !rest.is_empty() {
                let places = self.share(rest.clone(), pass);
                rest.start = places.end;
                let mut operands = operands::of(self.op, places);
                operands.args.first_tile = (tile.start == 0 && !is_retry).into();
                operands.args.later_page = (page.start > 0).into();
                self.product(operands, pass);
            }
            self.select(args, tile, is_retry);
        }
        if atoms == 0 {
            self.select(args, 0..0, false);
        }
        args
    }

    /// The first of these places, and as many more as one launch can take.
    fn share(&self, places: Range<usize>, pass: Pass<'_>) -> Range<usize> {
        // A tile that the caller chose may be more than a driver will wait for.
        let mut most =
            (MAX_FLOPS_AT_ONCE / self.flops_each()).clamp(1, places.len() as u64) as usize;
        if let Pass::Sift { codes, .. }
        | Pass::Estimate(Codes { screen: Screen::Packed, atoms: codes, .. }) = pass
        {
            most = most.min(codes.run_from(places.start));
        }
        operands::together(self.op.atoms, places.start..places.start + most)
    }

    /// For each atom.
    fn flops_each(&self) -> u64 {
        (2 * self.op.rows.rows() as u64 * self.op.atoms.width() as u64).max(1)
    }

    fn product(&mut self, mut operands: Operands, pass: Pass<'_>) {
        let [first, count] = [operands.args.first_atom, operands.args.atoms].map(|n| n as usize);
        let flops = self.flops_each() * operands.args.scored() as u64;
        if self.flops > 0 && self.flops + flops > MAX_FLOPS_AT_ONCE {
            self.launches.push(Launch::Flush);
            self.flops = 0;
        }
        self.flops += flops;

        let launch = match pass {
            Pass::Plain => Launch::Product(operands, subset(self.op)),
            Pass::Sift { codes, screening } => {
                // It counts in one word and clears the other, which the next will count in.
                let (args, turn) = (&mut operands.args, self.sifts % 2);
                [args.after_at, args.before_at] =
                    [turn, 1 - turn].map(|i| Screening::Listed as u32 + i);
                (args.list_at, args.is_counted) = (Screening::List as u32, 1);
                self.sifts += 1;
                let atoms = codes.view(first..first + count);
                self.launches.push(Launch::Sift(Operands { atoms, ..operands.clone() }));
                Launch::Product(operands, Some(screening.clone()))
            }
            Pass::Estimate(codes) => {
                let [rows, atoms] = codes.views(first..first + count);
                operands.args.record_words = codes.atoms.width() as u32;
                Launch::Estimate(Operands { rows, atoms, ..operands })
            }
            Pass::Retry => Launch::Retry(operands),
        };
        self.launches.push(launch);
    }

    /// Keeps the best of a tile's candidates and of all before it.
    fn select(&mut self, args: ListArgs, tile: Range<usize>, is_retry: bool) {
        let (kept, counted_by) = match (tile.start, &self.op.atoms.subset) {
            (0, _) if is_retry => (self.op.tiling.places as u32, CountedBy::Product),
            (0, Some(Chosen::Counted(_))) => (0, CountedBy::Subset),
            (0, _) => (0, CountedBy::Host),
            _ => (args.page, CountedBy::Product),
        };
        let args = ListArgs { ends_page: (tile.end == self.op.atoms.scored()).into(), ..args };
        // A last page that is short has the parts of a whole one, for which the lists have room.
        let parts = Tiling::parts(tile.len(), self.op.tiling.page.max(args.page as usize)) as u32;
        let (offered, counted_by) = (tile.len() as u32, counted_by as u32);
        self.list(ListStage::Select, ListArgs { kept, offered, counted_by, parts, ..args });
        if parts > 1 {
            let (kept, counted_by) = (parts * args.page, CountedBy::Host as u32);
            self.list(ListStage::Select, ListArgs { kept, counted_by, parts: 1, ..args });
        }
    }

    fn list(&mut self, stage: ListStage, args: ListArgs) {
        let [from, to] = self.kept.clone();
        self.launches.push(Launch::List { stage, args, from, to });
        self.kept.reverse();
    }

    /// Writes a page of each row into the results, and the rows' counts so far.
    fn emit(&mut self, page: Range<usize>) {
        let (results, rows) = (&self.op.results, self.op.rows.rows());
        let stride = results.stride;
        // The last page also clears the slots that a dictionary smaller than s cannot fill.
        let slots = page.start..if page.end >= self.op.top() { stride } else { page.end };
        let args = EmitArgs {
            stride: stride as u32,
            page_start: slots.start as u32,
            page_end: slots.end as u32,
            rows: rows as u32,
            room: self.op.tiling.kept() as u32,
            is_distance: (self.op.rank == Rank::Distance).into(),
            ..EmitArgs::default()
        };
        let mut emit = |args, to| {
            self.launches.push(Launch::Emit { args, from: self.kept[0].clone(), to });
        };

        let (mut start, end) = (slots.start, (rows - 1) * stride + slots.end);
        let [atoms, scores] = [&results.atoms, &results.scores].map(|all| all.slice(start..end));
        let mut counts = Some(results.counts.run_from(0));
        for [atoms, scores] in atoms.zip(&scores, self.reach) {
            let [len, first_row, first_slot] =
                [atoms.len, start / stride, start % stride].map(|n| n as u32);
            start += atoms.len;
            emit(
                EmitArgs { len, first_row, first_slot, ..args },
                [Some(atoms), Some(scores), counts.take()],
            );
        }
        if counts.is_some() {
            emit(args, [None, None, counts]);
        }
    }
}
