//! Decides which job may start now. Synchronous, and ignorant of what jobs do.
//!
//! 1. A job is ready when every earlier job that conflicts with it has finished.
//! 2. Ready jobs start lowest number first, while fewer than `limit` are running.
//!
//! Conflicts are found as in a database's hierarchical locks: a job claims each of its keys, and
//! leaves a weaker claim on every ancestor. So the cost of a job depends on the depth of its own
//! keys, not on how many other jobs there are.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use crate::tool::{Access, ExecutionMode};

#[derive(Clone, Copy)]
enum Claim {
    ReadsBelow,
    WritesBelow,
    Reads,
    Writes,
}

use Claim::{Reads, ReadsBelow, Writes, WritesBelow};

impl Claim {
    const ALL: [Self; 4] = [ReadsBelow, WritesBelow, Reads, Writes];

    fn conflicts(self) -> &'static [Self] {
        match self {
            ReadsBelow => &[Writes],
            WritesBelow => &[Reads, Writes],
            Reads => &[WritesBelow, Writes],
            Writes => &Self::ALL,
        }
    }
}

/// Every job reads this node, and an exclusive job writes it.
const BARRIER: usize = 0;
/// The ancestor of all keys.
const ROOT: usize = 1;

/// One key. Both queues are indexed by claim, and hold job numbers in rising order.
#[derive(Default)]
struct Node {
    holders: [VecDeque<usize>; 4],
    blocked: [VecDeque<usize>; 4],
    children: HashMap<String, usize>,
}

impl Node {
    fn allows(&self, job: usize, claim: Claim) -> bool {
        let earliest = |other: &Claim| self.holders[*other as usize].front();
        claim.conflicts().iter().filter_map(earliest).all(|&holder| holder >= job)
    }
}

#[derive(Default)]
struct Entry {
    key_nodes: Vec<usize>,
    blocked_claims: usize,
    finished: bool,
}

pub(super) struct Schedule {
    pub limit: usize,
    sequential: bool,
    running: usize,
    nodes: Vec<Node>,
    jobs: Vec<Entry>,
    ready: BinaryHeap<Reverse<usize>>,
}

impl Schedule {
    pub fn new(limit: usize) -> Self {
        let nodes = vec![Node::default(), Node::default()];
        Self {
            limit,
            sequential: false,
            running: 0,
            nodes,
            jobs: Vec::new(),
            ready: BinaryHeap::new(),
        }
    }

    /// Adds a job after all the others, and returns its number.
    pub fn add(&mut self, mode: ExecutionMode, access: &Access) -> usize {
        let job = self.jobs.len();
        self.jobs.push(Entry::default());
        self.sequential |= mode == ExecutionMode::Sequential;
        self.claim(job, BARRIER, if mode == ExecutionMode::Exclusive { Writes } else { Reads });
        for key in &access.reads {
            self.claim_key(job, key, ReadsBelow, Reads);
        }
        for key in &access.writes {
            self.claim_key(job, key, WritesBelow, Writes);
        }
        if self.jobs[job].blocked_claims == 0 {
            self.ready.push(Reverse(job));
        }
        job
    }

    /// The next job that may start, which from now on counts as running.
    pub fn start(&mut self) -> Option<usize> {
        let limit = if self.sequential { 1 } else { self.limit };
        let Reverse(job) = (self.running < limit).then(|| self.ready.pop()).flatten()?;
        self.running += 1;
        Some(job)
    }

    /// Ends a running job.
    pub fn finish(&mut self, job: usize) {
        self.running -= 1;
        self.jobs[job].finished = true;
        for node in std::mem::take(&mut self.jobs[job].key_nodes).into_iter().chain([BARRIER]) {
            self.unblock(node);
        }
        // The batch that a sequential job belonged to is over when nothing is left of it.
        self.sequential &= self.running > 0 || !self.ready.is_empty();
    }

    fn claim_key(&mut self, job: usize, key: &str, on_ancestors: Claim, on_key: Claim) {
        let mut node = ROOT;
        for segment in segments(key) {
            self.claim(job, node, on_ancestors);
            let unused = self.nodes.len();
            node = *self.nodes[node].children.entry(segment.to_owned()).or_insert(unused);
            if node == unused {
                self.nodes.push(Node::default());
            }
        }
        self.claim(job, node, on_key);
    }

    fn claim(&mut self, job: usize, at: usize, claim: Claim) {
        let (node, entry) = (&mut self.nodes[at], &mut self.jobs[job]);
        node.holders[claim as usize].push_back(job);
        if !node.allows(job, claim) {
            node.blocked[claim as usize].push_back(job);
            entry.blocked_claims += 1;
        }
        if at != BARRIER {
            entry.key_nodes.push(at);
        }
    }

    fn unblock(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        for holders in &mut node.holders {
            while holders.pop_front_if(|&mut job| self.jobs[job].finished).is_some() {}
        }
        for claim in Claim::ALL {
            while let Some(&job) = node.blocked[claim as usize].front()
                && node.allows(job, claim)
            {
                node.blocked[claim as usize].pop_front();
                self.jobs[job].blocked_claims -= 1;
                if self.jobs[job].blocked_claims == 0 {
                    self.ready.push(Reverse(job));
                }
            }
        }
    }
}

/// For each job, whether it can finish although those that are marked as stuck do not.
pub(crate) fn unblocked<'a>(
    jobs: impl Iterator<Item = (ExecutionMode, &'a Access, bool)>,
) -> Vec<bool> {
    let mut schedule = Schedule::new(usize::MAX);
    let stuck: Vec<_> =
        jobs.map(|(mode, access, is_stuck)| (schedule.add(mode, access), is_stuck).1).collect();
    while let Some(job) = schedule.start() {
        if !stuck[job] {
            schedule.finish(job);
        }
    }
    schedule.jobs.iter().map(|job| job.finished).collect()
}

fn segments(key: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in key.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    segments
}
