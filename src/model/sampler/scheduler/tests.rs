//! The book-keeping, against a stand-in for the devices that knows what each place in a page holds.

use super::*;
use crate::model::sampler::Draw;
use crate::model::sampler::programs::{Chunk, batches};
use crate::random::Random;

const MAX_TOKENS: usize = 6 * PAGE_TOKENS;
const SLOTS: usize = 8;

/// What one token left in the cache.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// It tells this computation from all others.
    serial: u64,
    /// Of all tokens up to this one.
    hash: u64,
    /// The oldest weights that had a part in it.
    version: u64,
}

struct Bench {
    scheduler: Scheduler,
    pages: Vec<[Cell; PAGE_TOKENS]>,
    /// The tokens of the sequences that are under way, by their ids. Those are their numbers too.
    tokens: BTreeMap<SequenceId, Vec<u32>>,
    /// Owners, with the serials of the cells that they have read.
    served: BTreeSet<(u64, u64)>,
    computed_tokens: u64,
}

fn hashes(tokens: &[u32]) -> Vec<u64> {
    let add = |hash: &mut u64, &token: &u32| {
        *hash = Random::stream(*hash, token.into()).next_u64();
        Some(*hash)
    };
    tokens.iter().scan(0, add).collect()
}

impl Bench {
    fn new(pages: usize) -> Self {
        let sizes = [1, 11].map(|tokens| [1, 3].map(|rows| CallSize { rows, tokens }));
        Self {
            scheduler: Scheduler::new(pages, SLOTS * MAX_TOKENS / PAGE_TOKENS, sizes),
            pages: vec![Default::default(); pages],
            tokens: BTreeMap::new(),
            served: BTreeSet::new(),
            computed_tokens: 0,
        }
    }

    fn start(&mut self, owner: u64, tokens: &[u32]) -> SequenceId {
        let number = self.scheduler.next_id;
        self.tokens.insert(number, tokens.into());
        let draw = Draw::default();
        let owner = Some(owner);
        self.scheduler.start(Continuation {
            number,
            owner,
            tokens: tokens.into(),
            seed: number,
            draw,
        })
    }

    fn feed(&mut self, id: SequenceId, tokens: &[u32]) {
        self.tokens.get_mut(&id).unwrap().extend(tokens);
        self.scheduler.feed(id, tokens);
    }

    /// Each chunk must find its own tokens in its pages, from weights that its owner may have.
    fn step(&mut self) -> Vec<Drawn> {
        let version = self.scheduler.version;
        let by_key =
            self.scheduler.sequences.iter().map(|(&id, it)| (it.chunk(0).key, (id, it.owner)));
        let by_key = BTreeMap::from_iter(by_key);
        let drawn = self.scheduler.step(|call| {
            for batch in batches(&call.copies, 3) {
                let before = self.pages.clone();
                batch.iter().for_each(|copy| self.pages[copy.target] = before[copy.source]);
            }
            let compute = |&Chunk { start, tokens, pages, key, .. }: &Chunk<'_>| {
                let (id, owner) = by_key[&key];
                let known = &self.tokens[&id][..start + tokens.len()];
                assert_eq!(tokens, &known[start..]);
                let mut oldest = version;
                for (at, hash) in hashes(known).into_iter().enumerate() {
                    let cell = &mut self.pages[pages[at / PAGE_TOKENS]][at % PAGE_TOKENS];
                    if at >= start {
                        self.computed_tokens += 1;
                        *cell = Cell { serial: self.computed_tokens, hash, version: oldest };
                    }
                    assert_eq!(cell.hash, hash, "token {at} of sequence {id}");
                    let is_first_use = self.served.insert((owner.unwrap(), cell.serial));
                    assert!(at >= start || !is_first_use || cell.version == version, "stale");
                    oldest = oldest.min(cell.version);
                }
                Choice { token: (key % 2) as u32, log_probability: 0.0 }
            };
            Ok(call.chunks.iter().map(compute).collect())
        });
        self.check_references();
        drawn.unwrap()
    }

    fn drain(&mut self) -> Vec<Drawn> {
        std::iter::from_fn(|| (!self.scheduler.is_idle()).then(|| self.step())).flatten().collect()
    }

    fn check_references(&self) {
        let Scheduler { pool, sequences, holders, kept, .. } = &self.scheduler;
        let mut users = vec![0; self.pages.len()];
        sequences.values().flat_map(|it| &it.pages).for_each(|&page| users[page] += 1);
        assert_eq!(pool.references(), users);
        assert_eq!(pool.free_pages(), users.iter().filter(|&&count| count == 0).count());
        for (id, sequence) in sequences {
            assert_eq!(sequence.pages.is_empty(), !holders.contains(id) && !kept.contains(id));
            let writable = &sequence.pages[sequence.cached / PAGE_TOKENS..];
            assert!(writable.iter().all(|&page| users[page] == 1));
        }
    }

    fn used_pages(&self) -> usize {
        self.pages.len() - self.scheduler.pool.free_pages()
    }
}

#[test]
fn whatever_happens_each_sequence_reads_its_own_tokens_and_no_page_is_lost() {
    for seed in 0..60 {
        let mut random = Random::new(seed);
        let mut bench = Bench::new([6, 7, 12, 20, 48][seed as usize % 5]);
        // With two tokens to choose from, sequences often agree by chance.
        let mut earlier = vec![Vec::from_iter((0..60).map(|_| random.below(2) as u32))];
        let mut resting = Vec::new();
        for round in 0..400 {
            let owner = round / 20 + random.below(3) as u64;
            if bench.tokens.len() < SLOTS && random.below(3) == 0 {
                let base = &earlier[random.below(earlier.len())];
                let mut prompt = base[..base.len().min(random.below(MAX_TOKENS))].to_vec();
                prompt.push(random.below(2) as u32);
                for _ in 0..=random.below((SLOTS - bench.tokens.len()).min(3)) {
                    bench.start(owner, &prompt);
                }
            }
            match random.below(30) {
                0 | 1 => bench.scheduler.change_weights(),
                2 => bench.scheduler.disown(owner),
                3 if !bench.tokens.is_empty() => {
                    let (id, _) = bench.tokens.pop_last().unwrap();
                    bench.scheduler.keep(id);
                    resting.retain(|drawn: &Drawn| drawn.number != id);
                }
                _ => {}
            }
            resting.extend(bench.step());
            for Drawn { number: id, token, .. } in
                Vec::from_iter(resting.extract_if(.., |_| random.below(3) > 0))
            {
                let count = if random.below(6) == 0 { 1 + random.below(20) } else { 1 };
                if bench.tokens[&id].len() + count <= MAX_TOKENS && random.below(8) > 0 {
                    bench.feed(id, &vec![token; count]);
                    continue;
                }
                earlier.extend(bench.tokens.remove(&id));
                match random.below(2) {
                    0 => bench.scheduler.keep(id),
                    _ => bench.scheduler.release(id),
                }
            }
        }
        // Those that rest are never fed, and all others must draw nevertheless.
        resting.extend(bench.drain());
        assert_eq!(resting.len(), bench.tokens.len(), "seed {seed}");
        resting.iter().for_each(|drawn| bench.scheduler.release(drawn.number));
        (0..30).for_each(|owner| bench.scheduler.disown(owner));
        assert!(bench.used_pages() == 0 && bench.scheduler.by_owner.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_system_prompt_is_computed_and_stored_once_for_all_groups_of_a_version() {
    let mut bench = Bench::new(48);
    let prompt = |group: u64| [&[7; 2 * PAGE_TOKENS + 3][..], &[group as u32; 5]].concat();
    let play = |bench: &mut Bench, groups: [u64; 2]| {
        let before = bench.computed_tokens;
        for group in groups.repeat(3) {
            bench.start(group, &prompt(group));
        }
        let drawn = bench.drain();
        assert_eq!(bench.used_pages(), 2 + 6);
        drawn.iter().for_each(|drawn| bench.scheduler.release(drawn.number));
        bench.computed_tokens - before
    };
    // Each group's own five tokens, and the last of them again for its other two members.
    assert_eq!(play(&mut bench, [1, 2]), 35 + 2 * (5 + 2));
    assert_eq!(play(&mut bench, [3, 4]), 2 * (5 + 2));
    bench.scheduler.change_weights();
    assert_eq!(play(&mut bench, [5, 6]), 35 + 2 * (5 + 2));
}

#[test]
fn a_prompt_that_waits_for_pages_starts_again_under_new_weights() {
    let mut bench = Bench::new(4);
    let older = bench.start(1, &[1; PAGE_TOKENS]);
    let younger = bench.start(2, &[2; 2 * PAGE_TOKENS]);
    while bench.step().is_empty() {}
    bench.feed(older, &[1; PAGE_TOKENS + 4]);
    bench.step();
    assert_eq!(bench.scheduler.sequences[&younger].cached, PAGE_TOKENS);
    bench.scheduler.change_weights();
    assert_eq!(bench.scheduler.sequences[&younger].cached, 0);
    assert_eq!(bench.drain().len(), 2);
}

#[test]
fn a_group_draws_its_first_tokens_in_one_call() {
    let mut bench = Bench::new(48);
    for _ in 0..3 {
        bench.start(1, &[4, 5, 6]);
    }
    assert_eq!([bench.step().len(), bench.step().len()], [0, 3]);
}

#[test]
fn sequences_that_all_outgrow_the_pool_end_oldest_first_and_compute_little_twice() {
    let mut bench = Bench::new(15);
    let ids = Vec::from_iter((0..SLOTS as u32).map(|it| bench.start(it.into(), &[it + 2])));
    let mut ended = Vec::new();
    while !bench.scheduler.is_idle() {
        for Drawn { number: id, token, .. } in bench.step() {
            if bench.tokens[&id].len() < MAX_TOKENS {
                bench.feed(id, &[token]);
            } else {
                bench.scheduler.release(id);
                ended.push(id);
            }
        }
    }
    assert_eq!(ended, ids);
    let again = bench.computed_tokens as f64 / (SLOTS * MAX_TOKENS) as f64 - 1.0;
    assert!(again > 0.0 && again < 0.4, "{again}");
}
