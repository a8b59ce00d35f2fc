//! The collectives of a program, and how its devices in this process carry them out.
//!
//! The members of a group *meet* before a collective, which tells each where the others' buffers are, and again after
//! it. Only the first meeting can fail. So once a member may be touching another's memory, that one stays until it has
//! stopped.

mod fold;
mod host;
mod member;
mod party;
mod peers;
mod pieces;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tenon_compiler::plan::{Plan, Step};
use tenon_ir::{Collective, ElementType, Exchange};
use tenon_sdk::Result;
use tenon_sdk::fork::Mutex;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::member::Member;
use self::party::Party;
use crate::client::Client;
use crate::job::World;
use crate::links::{Links, Messenger};
use crate::memory::DeviceState;

/// A loaded program's collectives. Its devices in this process are numbered by their *seats*, in the order of ranks.
pub(crate) struct Exchanges {
    /// By seat.
    devices: Vec<Arc<DeviceState>>,
    /// The position in `kinds` of each collective step.
    steps: FxHashMap<usize, usize>,
    kinds: Vec<Kind>,
    links: Links,
    /// Set if `links` needs one.
    messenger: Option<Arc<dyn Messenger>>,
    spans_processes: bool,
    world: Arc<World>,
    /// The most devices that one process has.
    widest: usize,
    timeout: Duration,
    /// The runs that the host has started on only some of their devices, oldest first.
    forming: Mutex<VecDeque<Arc<Party>>>,
}

/// What equal steps have in common. Members meet by kind, so they may come from different branches.
struct Kind {
    exchange: Exchange,
    element: ElementType,
    /// Of the input.
    bytes: usize,
    /// The same in every process.
    label: u64,
    /// For each seat, its group and its position there.
    places: Vec<(Arc<Group>, usize)>,
}

struct Group {
    /// The members' ids.
    ids: Vec<usize>,
    /// The members' seats, for those in this process.
    seats: Vec<Option<usize>>,
}

impl Exchanges {
    /// `ids` has the device of each rank, of which some are in this process.
    pub fn prepare(client: &Client, plan: &Plan, ids: &[usize]) -> Result<Arc<Self>> {
        let (world, mut devices) = (&client.world, Vec::new());
        let mut seat = |index: usize| {
            devices.push(Arc::clone(&client.devices[index]));
            devices.len() - 1
        };
        let seats: Vec<Option<usize>> = ids.iter().map(|&id| world.index(id).map(&mut seat)).collect();

        let (mut steps, mut kinds, mut known) = (FxHashMap::default(), Vec::new(), FxHashMap::default());
        for (position, step) in plan.steps.iter().enumerate() {
            let Step::Collective { collective, operand, .. } = step else { continue };
            let kind = known.entry((collective, operand.element, operand.bytes())).or_insert_with(|| {
                kinds.push(Kind::new(collective, operand.element, operand.bytes(), ids, &seats));
                kinds.len() - 1
            });
            steps.insert(position, *kind);
        }

        let spans_processes = kinds.iter().flat_map(|kind| &kind.places).any(|(group, _)| group.seats.contains(&None));
        let links = devices[0].device.links(spans_processes)?;
        let messenger =
            (spans_processes && matches!(links, Links::Host)).then(|| world.messenger.clone()).transpose()?;
        Ok(Arc::new(Self {
            devices,
            steps,
            kinds,
            links,
            messenger,
            spans_processes,
            world: Arc::clone(world),
            widest: world.devices.iter().map(|device| device.index as usize + 1).max().unwrap_or(1),
            timeout: client.platform.settings.peer_timeout,
            forming: Mutex::default(),
        }))
    }

    /// The members of a run that starts on every seat. With `in_rounds`, one task polls them all.
    pub fn all_members(self: &Arc<Self>, in_rounds: bool) -> impl Iterator<Item = Member> {
        let party = Arc::new(Party::new(self, 0, in_rounds));
        (0..self.devices.len()).map(move |seat| Member::new(self, &party, seat))
    }

    /// A member of the oldest run with this number that has yet to start on this seat, or else of a new one.
    pub fn one_member(self: &Arc<Self>, seat: usize, launch_id: i32) -> Member {
        let mut forming = self.forming.lock();
        let found = forming.iter().position(|party| party.launch_id == launch_id && party.is_vacant(seat));
        let position = found.unwrap_or_else(|| {
            forming.push_back(Arc::new(Party::new(self, launch_id, false)));
            forming.len() - 1
        });
        let member = Member::new(self, &forming[position], seat);
        if !(0..self.devices.len()).any(|seat| forming[position].is_vacant(seat)) {
            forming.remove(position);
        } else if found.is_none() {
            forming[position].watch(self.devices.iter().map(|device| device.id).collect(), self.timeout);
        }
        member
    }
}

impl Kind {
    fn new(
        collective: &Collective,
        element: ElementType,
        bytes: usize,
        ids: &[usize],
        seats: &[Option<usize>],
    ) -> Self {
        let mut places = vec![None; seats.iter().flatten().count()];
        for ranks in collective.groups.iter() {
            let ranks = || ranks.iter().map(|&rank| rank as usize);
            let group = Arc::new(Group {
                ids: ranks().map(|rank| ids[rank]).collect(),
                seats: ranks().map(|rank| seats[rank]).collect(),
            });
            group.local().for_each(|(position, seat)| places[seat] = Some((Arc::clone(&group), position)));
        }
        let exchange = collective.exchange.clone();
        let label = xxh3_64(format!("{} {collective} {element} {bytes} {ids:?}", exchange.name()).as_bytes());
        let places = places.into_iter().map(|place| place.expect("each rank is in a group")).collect();
        Self { exchange, element, bytes, label, places }
    }
}

impl Group {
    /// The position and the seat of each member in this process.
    fn local(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone {
        self.seats.iter().enumerate().filter_map(|(position, seat)| Some((position, (*seat)?)))
    }
}
