//! Turns the ledger's bookings into rows.

use super::names::ProcessNames;
use super::{Caller, Change, Memory, Row, Time};
use cuvet_replay::{Booking, Kind, Ledger, Pool, Process, end_of};
use cuvet_traces::{Call, Op, Origin, Release};
use std::rc::Rc;

pub fn of_call(
    names: &mut ProcessNames,
    state: &Process,
    (caller, call): (&Rc<Caller>, &Call),
    bookings: Vec<Booking>,
    visit: &mut dyn FnMut(Row),
) {
    let is_alone = bookings.len() <= 1 && !matches!(call.op, Op::GraphLaunch { .. });
    let row = |change, kind: Kind, on_host| Memory {
        process: caller.process.clone(),
        caller: Some(caller.clone()),
        tid: caller.tid,
        // Memory is held from the end of one call to the start of another, so that reuse never overlaps.
        time: if change == Change::Free { call.start } else { end_of(call) },
        site: caller.site.clone(),
        range: caller.range.clone(),
        change,
        kind: label(kind),
        on_host,
        device: None,
        address: None,
        bytes: None,
        host_ns: is_alone.then_some(call.duration),
        live_bytes: None,
        total_live_bytes: None,
        account: None,
    };
    if state.lacks_arguments && call.code == 0 {
        let (change, kind, bytes) = match call.op {
            Op::Alloc(alloc) => (Change::Allocate, kind_of(alloc.memory), Some(alloc.bytes).filter(|&it| it > 0)),
            Op::Free { by: Release::FreeHost, .. } => (Change::Free, Kind::Pinned, None),
            Op::Free { by: Release::Unregister, .. } => (Change::Free, Kind::Registered, None),
            Op::Free { .. } => (Change::Free, Kind::Device, None),
            _ => return,
        };
        let on_host = matches!(kind, Kind::Pinned | Kind::Registered);
        return visit(Row::Memory(&Memory { bytes, ..row(change, kind, on_host) }));
    }
    for booking in bookings {
        let (held, since) = names.held.entry(booking.account).or_default();
        *held = if booking.is_refund { held.saturating_sub(booking.bytes) } else { held.saturating_add(booking.bytes) };
        let address = match (&call.op, booking.is_refund) {
            (Op::Alloc(alloc), false) => Some(alloc.address),
            (&Op::Free { address, .. }, true) => Some(address),
            _ => None,
        };
        let change = if booking.is_refund { Change::Free } else { Change::Allocate };
        let pool = state.memory.pool_of(booking.account);
        let row = row(change, booking.kind, pool == Some(Pool::Pinned));
        // In the order of their times too, the rows must end at what is held.
        *since = row.time.max(*since);
        visit(Row::Memory(&Memory {
            time: *since,
            device: device(pool),
            address,
            bytes: Some(booking.bytes).filter(|&it| it > 0),
            live_bytes: Some(*held),
            total_live_bytes: Some(booking.live_bytes),
            account: Some(booking.account.0),
            ..row
        }));
    }
}

/// What the process holds as it comes into the judged part of the trace, with a call that has made these `bookings`.
pub fn of_earlier_calls(
    names: &mut ProcessNames,
    (state, ledger): (&Process, &Ledger),
    (origin, time): (Origin, Time),
    bookings: &[Booking],
    visit: &mut dyn FnMut(Row),
) {
    let mut held = Vec::from_iter(names.held.iter().map(|(&account, &(bytes, _))| (account, bytes)));
    held.sort_by_key(|(account, _)| account.0);
    for (account, bytes) in held {
        let live_bytes = match bookings.iter().find(|it| it.account == account) {
            Some(first) if first.is_refund => first.live_bytes.saturating_add(first.bytes),
            Some(first) => first.live_bytes.saturating_sub(first.bytes),
            None => ledger.accounts[account.0].live_bytes(),
        };
        let level = Booking { account, kind: Kind::Level, bytes, is_refund: false, live_bytes };
        of_level(names, state, (origin, time, 0), &level, visit);
    }
}

pub fn of_level(
    names: &mut ProcessNames,
    state: &Process,
    (origin, time, stack): (Origin, Time, u32),
    booking: &Booking,
    visit: &mut dyn FnMut(Row),
) {
    let pool = state.memory.pool_of(booking.account);
    let on_host = pool == Some(Pool::Pinned);
    visit(Row::Memory(&Memory {
        process: names.process.clone(),
        caller: None,
        tid: origin.tid,
        time,
        site: names.site(stack, state),
        range: names.range(origin.thread),
        change: Change::Level,
        kind: label(if on_host { Kind::Pinned } else { Kind::Device }),
        on_host,
        device: device(pool),
        address: None,
        bytes: None,
        host_ns: None,
        live_bytes: Some(booking.bytes),
        total_live_bytes: Some(booking.live_bytes),
        account: Some(booking.account.0),
    }));
}

pub fn device(pool: Option<Pool>) -> Option<i32> {
    match pool? {
        Pool::Device(ordinal) => Some(ordinal),
        Pool::Pinned => None,
    }
}

fn kind_of(memory: cuvet_traces::Memory) -> Kind {
    match memory {
        cuvet_traces::Memory::Managed => Kind::Managed,
        cuvet_traces::Memory::Pinned => Kind::Pinned,
        cuvet_traces::Memory::Registered => Kind::Registered,
        cuvet_traces::Memory::StreamOrdered { .. } => Kind::StreamOrdered,
        _ => Kind::Device,
    }
}

pub fn label(kind: Kind) -> &'static str {
    match kind {
        Kind::Managed => "managed",
        Kind::Pinned => "pinned",
        Kind::Registered => "registered",
        Kind::StreamOrdered => "stream-ordered",
        Kind::Graph => "graph",
        Kind::Physical => "physical",
        Kind::Array => "array",
        Kind::Region => "region",
        Kind::Tensor => "tensor",
        _ => "device",
    }
}
