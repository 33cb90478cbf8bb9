//! One figure of memory over time, as its highs between one live allocation or marker and the next.

use crate::stacks::{Caller, Site};
use std::mem;
use std::rc::Rc;

/// How many highs are packed together.
const PACK: usize = 128;

/// The most bytes from an allocation or marker to the next.
#[derive(Clone)]
struct High {
    serial: u64,
    bytes: u64,
    site: Site,
}

/// Highs in a fifth of the room: each number is the difference from the one before it, as a zigzag varint.
struct Packed {
    last_serial: u64,
    /// Each once. One of the numbers is a place here.
    callers: Box<[Rc<Caller>]>,
    numbers: Box<[u8]>,
}

impl Packed {
    fn new(highs: &[High]) -> Self {
        let (mut numbers, mut callers, mut previous) = (Vec::with_capacity(16 * PACK), Vec::new(), [0; 5]);
        for High { serial, bytes, site } in highs {
            let caller = callers.iter().rposition(|it| Rc::ptr_eq(it, &site.caller)).unwrap_or(callers.len());
            callers.extend((caller == callers.len()).then(|| site.caller.clone()));
            for (previous, value) in previous.iter_mut().zip([*serial, *bytes, site.number, site.start, caller as u64])
            {
                let difference = value.wrapping_sub(mem::replace(previous, value)) as i64;
                let mut rest = (difference << 1 ^ difference >> 63) as u64;
                while rest >= 0x80 {
                    numbers.push(rest as u8 | 0x80);
                    rest >>= 7;
                }
                numbers.push(rest as u8);
            }
        }
        Self { last_serial: previous[0], callers: callers[..].into(), numbers: numbers[..].into() }
    }

    fn highs(&self) -> impl Iterator<Item = High> {
        let (mut numbers, mut values) = (self.numbers.split_inclusive(|&byte| byte < 0x80), [0u64; 5]);
        std::iter::from_fn(move || {
            for value in &mut values {
                let zigzag = numbers.next()?.iter().rfold(0, |high, low| high << 7 | u64::from(low & 0x7f));
                *value = value.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
            }
            let [serial, bytes, number, start, caller] = values;
            Some(High { serial, bytes, site: Site { number, start, caller: self.callers[caller as usize].clone() } })
        })
    }
}

#[derive(Default)]
pub(super) struct Timeline {
    pub now: u128,
    /// Meanwhile no figure is a high.
    pub is_paused: bool,
    /// By rising serial, and then `latest`, which is empty only if this is.
    older: Vec<Packed>,
    latest: Vec<High>,
    /// The serials whose allocation or marker is gone. Their highs belong to the ones before.
    ended: Vec<u64>,
}

impl Timeline {
    fn bytes(&self) -> u64 {
        if self.is_paused { 0 } else { self.now.try_into().unwrap_or(u64::MAX) }
    }

    fn push(&mut self, high: High) {
        if self.latest.len() == PACK {
            self.older.push(Packed::new(&self.latest));
            self.latest.clear();
        }
        self.latest.push(high);
    }

    /// Joins the interval of `high` to the latest.
    fn absorb(&mut self, high: High) {
        match self.latest.last_mut() {
            Some(latest) if high.bytes > latest.bytes => *latest = High { serial: latest.serial, ..high },
            Some(_) => {}
            None => self.push(high),
        }
    }

    /// Takes out the highs from `serial` on, and a few before, for `put_back` to return.
    fn revise(&mut self, serial: u64, mut put_back: impl FnMut(&mut Self, High)) {
        let older = self.older.split_off(self.older.partition_point(|it| it.last_serial < serial));
        let latest = mem::take(&mut self.latest);
        older.into_iter().for_each(|packed| packed.highs().for_each(|high| put_back(self, high)));
        latest.into_iter().for_each(|high| put_back(self, high));
    }

    pub fn begin(&mut self, serial: u64, site: &Site) {
        self.push(High { serial, bytes: self.bytes(), site: site.clone() });
    }

    pub fn rise(&mut self, bytes: u64, site: &Site) {
        self.now += u128::from(bytes);
        self.absorb(High { serial: 0, bytes: self.bytes(), site: site.clone() });
    }

    /// Lowers the figure, as if it had been lower since `serial`.
    pub fn lower_since(&mut self, serial: u64, bytes: u64) {
        self.now -= u128::from(bytes);
        self.revise(serial, |all, high| {
            all.push(High { bytes: high.bytes.saturating_sub(if high.serial < serial { 0 } else { bytes }), ..high })
        });
    }

    pub fn end(&mut self, serial: u64) {
        self.ended.push(serial);
        if 2 * self.ended.len() > PACK * self.older.len() + self.latest.len() {
            let mut ended = mem::take(&mut self.ended);
            ended.sort_unstable();
            let mut ended = ended.into_iter().peekable();
            self.revise(0, |all, high| {
                let passed = std::iter::from_fn(|| ended.next_if(|&it| it <= high.serial));
                if passed.last() == Some(high.serial) { all.absorb(high) } else { all.push(high) }
            });
        }
    }

    /// With the call that first reached it. A timeline that is younger than the serial has only later ones, or 0.
    pub fn peak_since(&self, serial: u64) -> Option<(u64, Site)> {
        let older = self.older[self.older.partition_point(|it| it.last_serial < serial)..].iter();
        let highs = older.flat_map(Packed::highs).chain(self.latest.iter().cloned());
        let mut peak = None::<High>;
        for high in highs {
            if high.serial == serial || peak.as_ref().is_none_or(|it| high.bytes > it.bytes) {
                peak = Some(high);
            }
        }
        peak.filter(|it| it.bytes > 0).map(|it| (it.bytes, it.site))
    }
}

#[test]
fn a_peak_is_that_of_the_whole_history_however_its_highs_are_packed_and_joined() {
    let caller = |_| {
        let (origin, source, inside, ranges, is_ignored, is_outside) = Default::default();
        Rc::new(Caller { trace: 1, origin, function: "".into(), source, inside, ranges, is_ignored, is_outside })
    };
    let (callers, random) = ([0; 3].map(caller), &mut fastrand::Rng::with_seed(0));
    let (mut timeline, mut history, mut live) = (Timeline::default(), Vec::<(u64, Site)>::new(), Vec::new());
    for step in 0..3000 {
        if live.is_empty() || random.usize(..3000) > step {
            let (serial, bytes) = (history.len(), random.u64(..1 << 40));
            let site = Site { number: serial as u64, start: random.u64(..), caller: callers[step % 3].clone() };
            timeline.now += u128::from(bytes);
            timeline.begin(serial as u64, &site);
            history.push((timeline.bytes(), site));
            live.push((serial, bytes));
        } else if random.u8(..4) == 0 {
            let (serial, bytes) = random.choice(&mut live).unwrap();
            let idle = mem::take(bytes);
            timeline.lower_since(*serial as u64, idle);
            history[*serial..].iter_mut().for_each(|it| it.0 -= idle);
        } else {
            let (serial, bytes) = live.swap_remove(random.usize(..live.len()));
            timeline.now -= u128::from(bytes);
            timeline.end(serial as u64);
        }
        let since = random.choice(&live).map_or(0, |it| it.0);
        let whole = |(bytes, site): &(u64, Site)| (*bytes, site.number, site.start, Rc::as_ptr(&site.caller));
        let expected = history[since..].iter().rev().max_by_key(|it| it.0).filter(|it| it.0 > 0);
        assert_eq!(timeline.peak_since(since as u64).as_ref().map(whole), expected.map(whole));
    }
}
