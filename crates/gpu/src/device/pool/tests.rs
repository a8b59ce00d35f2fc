use super::*;

const MIB: usize = 1 << 20;

/// Hands out neighbouring addresses, so that joining chunks across segments would show.
struct Fake {
    capacity: usize,
    /// Sizes by address.
    segments: Mutex<BTreeMap<usize, usize>>,
    taken: AtomicUsize,
    /// The last fence, and the last that the stream has passed.
    fences: Mutex<[u64; 2]>,
}

impl Fake {
    fn new(capacity: usize) -> Self {
        Self { capacity, segments: Mutex::default(), taken: 0.into(), fences: Mutex::default() }
    }

    fn held(&self) -> usize {
        self.segments.lock().values().sum()
    }
}

impl Source for &Fake {
    fn take(&self, bytes: usize) -> Result<Address> {
        if bytes > self.capacity - self.held() {
            return Err(DeviceError::Exhausted("the driver has no more".into()));
        }
        let mut segments = self.segments.lock();
        let start =
            segments.last_key_value().map_or(ALIGNMENT, |(start, size)| (start + size).next_multiple_of(ALIGNMENT));
        segments.insert(start, bytes);
        self.taken.fetch_add(1, Relaxed);
        Ok(Address(start))
    }

    unsafe fn give_back(&self, address: Address) {
        self.segments.lock().remove(&address.0).unwrap();
    }

    fn last_fence(&self) -> u64 {
        self.fences.lock()[0]
    }

    fn has_passed(&self, fence: u64) -> bool {
        fence <= self.fences.lock()[1]
    }

    fn synchronize(&self) {
        let [last, passed] = &mut *self.fences.lock();
        *passed = *last;
    }
}

fn pool(fake: &Fake, limit: usize, is_pooled: bool) -> Pool<&Fake> {
    Pool::new(fake, "test memory".into(), limit, is_pooled)
}

fn free(pool: &Pool<&Fake>, address: Address) {
    // SAFETY: these addresses stand for no memory.
    unsafe { pool.free(address, Use::Any) }
}

#[test]
fn allocations_stay_apart_within_segments_and_under_the_limit() {
    for seed in 0..24 {
        let (mut random, fake) = (fastrand::Rng::with_seed(seed), Fake::new(48 * MIB));
        let limit = [MIB, 32 * MIB, usize::MAX][seed as usize % 3];
        let (pool, mut live) = (pool(&fake, limit, seed % 4 != 0), BTreeMap::new());
        for _ in 0..500 {
            let most = 1 << random.u32(..24);
            let bytes = random.usize(1..=most);
            if random.bool()
                && let Some(address) = random.choice(live.keys().copied())
            {
                live.remove(&address);
                free(&pool, Address(address));
            } else if let Ok(Address(address)) = pool.allocate(bytes, Use::Any) {
                assert_eq!(address % ALIGNMENT, 0);
                assert!(live.range(..address + bytes).next_back().is_none_or(|(start, size)| start + size <= address));
                let segments = fake.segments.lock();
                assert!(
                    segments.range(..=address).next_back().is_some_and(|(start, size)| address + bytes <= start + size)
                );
                live.insert(address, bytes);
            }
            assert_eq!((pool.usage().in_use, pool.usage().held), (live.values().sum(), fake.held()));
            assert!(fake.held() <= limit);
        }
        live.into_keys().for_each(|address| free(&pool, Address(address)));
        // Whatever the history, all of the memory can be had in one piece.
        free(&pool, pool.allocate(limit.min(fake.capacity), Use::Any).unwrap());
        drop(pool);
        assert_eq!(fake.held(), 0);
    }
}

#[test]
fn a_steady_state_repeats_its_addresses_without_the_driver() {
    let fake = Fake::new(1024 * MIB);
    let pool = pool(&fake, usize::MAX, true);
    let step = || {
        let addresses =
            [100, 3 * MIB, 4000, 40 * MIB, 3 * MIB + 1].map(|bytes| pool.allocate(bytes, Use::Any).unwrap());
        addresses.iter().for_each(|&address| free(&pool, address));
        (addresses, fake.taken.load(Relaxed))
    };
    let first = step();
    assert_eq!((step(), step()), (first, first));
    assert!(fake.held() < 60 * MIB);
}

#[test]
fn without_pooling_memory_is_exact_and_goes_back_at_once() {
    let fake = Fake::new(MIB);
    let pool = pool(&fake, usize::MAX, false);
    let address = pool.allocate(5, Use::Any).unwrap();
    assert_eq!(fake.held(), 5);
    free(&pool, address);
    assert_eq!((fake.held(), pool.releases()), (0, 1));
}

#[test]
fn exhaustion_gives_the_numbers() {
    let fake = Fake::new(4 * MIB);
    let refusal = |pool: &Pool<&Fake>, bytes| match pool.allocate(bytes, Use::Any) {
        Err(DeviceError::Exhausted(message)) => message,
        other => panic!("{other:?}"),
    };
    let limited = pool(&fake, MIB, true);
    limited.allocate(1000, Use::Any).unwrap();
    let message = refusal(&limited, MIB);
    assert!(
        ["1048576 bytes of test memory", "1000 are in use", "limit is 1048576"].iter().all(|it| message.contains(it))
    );

    let unlimited = pool(&fake, usize::MAX, true);
    assert!(refusal(&unlimited, 5 * MIB).ends_with("(the driver has no more)"));
    assert!(refusal(&unlimited, usize::MAX - 1).contains("cannot allocate"));
}

/// Allocates, queues work that uses the memory, and frees it.
fn use_in_stream(pool: &Pool<&Fake>, bytes: usize, usage: Use) -> std::ops::Range<usize> {
    let address = pool.allocate(bytes, usage).unwrap();
    pool.source.fences.lock()[0] += 1;
    // SAFETY: these addresses stand for no memory.
    unsafe { pool.free(address, Use::Stream) };
    address.0..address.0 + bytes
}

#[test]
fn only_the_stream_gets_memory_that_it_may_still_use() {
    for seed in 0..24 {
        let (mut random, fake) = (fastrand::Rng::with_seed(seed), Fake::new(48 * MIB));
        let (pool, mut used) = (pool(&fake, usize::MAX, seed % 4 != 0), Vec::<std::ops::Range<usize>>::new());
        for _ in 0..300 {
            let (most, usage) = (1 << random.u32(..24), random.choice([Use::Any, Use::Stream]).unwrap());
            let range = use_in_stream(&pool, random.usize(1..=most), usage);
            let in_flight = &used[fake.fences.lock()[1] as usize..];
            assert!(usage == Use::Stream || in_flight.iter().all(|it| it.end <= range.start || range.end <= it.start));
            used.push(range);
            let [last, passed] = &mut *fake.fences.lock();
            *passed = (*passed + random.u64(..3)).min(*last);
        }
    }
}

#[test]
fn queued_runs_share_memory_and_uploads_ahead_of_them_are_bounded() {
    let fake = Fake::new(usize::MAX);
    let pool = pool(&fake, usize::MAX, true);
    let first = use_in_stream(&pool, 40 * MIB, Use::Stream);
    assert!((0..100).all(|_| use_in_stream(&pool, 40 * MIB, Use::Stream) == first));
    assert_eq!((fake.held(), fake.fences.lock()[1]), (40 * MIB, 0));
    for _ in 0..100 {
        use_in_stream(&pool, 40 * MIB, Use::Any);
    }
    assert!(fake.held() <= SPARE_BYTES + 3 * 40 * MIB);
}
