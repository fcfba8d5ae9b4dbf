//! What must hold for any input. cargo-fuzz and the seeded tests both run these.

use std::{collections::BTreeMap, iter::from_fn};

use arbitrary::{Result, Unstructured};
use closedts_receiver::{Ingest, Origin, Receiver, Statement};
use closedts_sender::Publisher;
use closedts_wire::{
    AppliedWrite, AppliedWrites, Delta, GroupDelta, GroupId, Interner, Lai, NodeId, Promise,
    RangeId, Reason, Sizes, Timestamp, api,
    codec::{Decoder, Message},
    feed::{Consumer, Feeding, Source},
    limits,
};
use prost::Message as _;

const POLICIES: [&str; 3] = ["a", "b", "unknown"];

/// Any bytes are refused, or decode to a bounded message that survives another round trip.
pub fn frames(input: &[u8]) {
    let Ok(Some(mut message)) = Decoder::default().decode(input.to_vec().into()) else { return };
    if let Message::Delta(delta) = &mut message {
        assert!(delta.entries() <= limits::FRAME_ENTRIES);
        delta.sort();
    }
    assert_eq!(over_the_wire(message.clone()), message);
}

/// Under any frames, no closed timestamp goes down, a copy agrees, and all is freed in the end.
pub fn table(input: &[u8]) {
    let (mut copy, mut input) = (Ingest::default(), Unstructured::new(input));
    let mut receiver = Receiver::new(Ingest::default(), sizes(&mut input).unwrap_or_default());
    let (table, call) =
        (receiver.ingest().table().clone(), receiver.feed().subscribe(Consumer::Local));
    receiver.start_audit();
    while !input.is_empty() {
        let before: Vec<_> =
            table.replicas().map(|replica| (replica, table.closed(replica))).collect();
        _ = table_step(&mut receiver, &mut input);
        assert!(
            before
                .into_iter()
                .all(|(replica, was)| table.closed(replica).is_none_or(|now| Some(now) >= was))
        );
        // The copy often falls behind, and takes only a part of what it has missed.
        let wanted = if input.len() % 4 == 0 { usize::MAX } else { input.len() % 3 };
        let mut taken = 0;
        for change in from_fn(|| receiver.poll_change(call)).take(wanted) {
            copy.handle_update(api::Update::from(change.update()).try_into().unwrap()).unwrap();
            taken += 1;
        }
        if taken < wanted {
            assert!(copy.groups().eq(receiver.ingest().groups()));
            assert_eq!(statements(&copy), statements(receiver.ingest()));
        }
    }
    (0..2).for_each(|sender| receiver.restart(NodeId(sender)));
    table.replicas().for_each(|replica| drop(table.remove(replica)));
    while receiver.ingest().needs_sweep() {
        receiver.sweep();
    }
    assert_eq!(table.ranges(), 0);
}

/// Any reply is refused whole, or gives deltas that a table accepts and that keep it in step.
pub fn promises(input: &[u8]) {
    let (mut interner, mut input) = (Interner::default(), Unstructured::new(input));
    let mut publisher = Publisher::new(sizes(&mut input).unwrap_or_default());
    POLICIES[..2].iter().for_each(|policy| publisher.add_policy(policy));
    let mut consumers = [Consumer::Local, Consumer::Peer(NodeId(1))]
        .map(|who| (publisher.feed().subscribe(who), Ingest::default()));
    while !input.is_empty() {
        let before: Vec<_> = publisher.policies().collect();
        let reply = promise(&mut input).unwrap_or_default().into_reply(&mut interner);
        if publisher.handle_reply(reply, Timestamp::NONE).is_err() {
            assert!(publisher.policies().eq(before));
        }
        // The peer often falls behind, and takes only a part of what it has missed.
        let wanted = [usize::MAX, (input.len() % 16).saturating_sub(12)];
        for ((subscription, ingest), wanted) in consumers.iter_mut().zip(wanted) {
            for change in from_fn(|| publisher.poll_change(*subscription)).take(wanted) {
                ingest.handle_delta(NodeId(0), change.update().delta.clone()).unwrap();
            }
        }
        let received = consumers[0].1.policies().map(|policy| (policy.members, policy.closed));
        assert!(received.eq(publisher.policies().map(|policy| (policy.members, policy.closed))));
    }
}

/// What each sender now says of the ranges that [`id`] gives. `Follow` does not say why a group stands.
fn statements(ingest: &Ingest) -> BTreeMap<(u64, NodeId), Option<Promise>> {
    let of_range = |range| {
        ingest.origins(RangeId(range)).into_iter().filter_map(move |origin| match origin {
            Origin::Sender(sender, Statement::Member(_, promise) | Statement::Stopped(promise)) => {
                Some(((range, sender), Some(promise)))
            }
            Origin::Sender(sender, Statement::Active(_)) => Some(((range, sender), None)),
            Origin::Kept(_) => None,
        })
    };
    [u64::MAX, 0, 1, 2, 3].into_iter().flat_map(of_range).collect()
}

fn sizes(input: &mut Unstructured) -> Result<Sizes> {
    let mut size = || input.choose(&[1, 2, 3, 4, 256]).copied();
    Ok(Sizes {
        catch_up_frame: size()?,
        queued_changes: size()?,
        missed_removals: size()?,
        own_group: size()?,
        ..Sizes::default()
    })
}

fn over_the_wire(message: Message) -> Message {
    Decoder::default().decode(message.encode().remove(0)).unwrap().unwrap()
}

fn table_step(receiver: &mut Receiver, input: &mut Unstructured) -> Result<()> {
    let (table, range, promise) =
        (receiver.ingest().table().clone(), RangeId(id(input)?), pair(input)?);
    match input.int_in_range(0..=9)? {
        0 | 1 => _ = table.report(range, promise),
        2 => _ = table.replica(range).map(|replica| table.remove(replica)),
        3 => receiver.sweep(),
        4 => {
            let write = AppliedWrite { range, lai: promise.lai, timestamp: promise.closed };
            receiver.audit(&AppliedWrites { writes: vec![write], ..Default::default() });
        }
        kind => {
            let raw = (kind == 5).then(|| {
                Decoder::default().decode(input.arbitrary::<Vec<u8>>().ok()?.into()).ok()?
            });
            let message = raw.flatten().unwrap_or(over_the_wire(Message::Delta(delta(input)?)));
            if let Message::Delta(delta) = message {
                _ = receiver.handle_delta(NodeId(input.int_in_range(0..=1)?), delta);
            }
        }
    }
    Ok(())
}

fn delta(input: &mut Unstructured) -> Result<Delta> {
    let group = |input: &mut Unstructured| {
        Ok(GroupDelta {
            id: GroupId(input.int_in_range(0..=2)?),
            create: input.ratio(3, 4)?.then(|| "a".into()),
            added: few(input, |input| Ok((RangeId(id(input)?), Lai(number(input)?))))?,
            advanced: few(input, |input| Ok((RangeId(id(input)?), number(input)?)))?,
            closed: Timestamp(number(input)?),
            lease_expired: input.arbitrary()?,
        })
    };
    Ok(Delta {
        restart: input.ratio(1, 8)?,
        removed: few(input, |input| id(input).map(RangeId))?,
        active: few(input, |input| Ok((RangeId(id(input)?), Reason::Frozen)))?,
        groups: few(input, group)?,
        promises: few(input, |input| Ok((RangeId(id(input)?), pair(input)?)))?,
    })
}

fn promise(input: &mut Unstructured) -> Result<api::Promise> {
    if input.ratio(1, 16)? {
        return Ok(api::Promise::decode(input.arbitrary::<&[u8]>()?).unwrap_or_default());
    }
    let policy =
        |input: &mut Unstructured| Ok(POLICIES[input.int_in_range(0..=16)? / 8].to_owned());
    Ok(api::Promise {
        leases: few(input, |input| {
            Ok(api::Lease { lease_id: id(input)?, expiration: number(input)? })
        })?,
        dropped: few(input, id)?,
        ranges: few(input, |input| {
            Ok(api::Range {
                range_id: id(input)?,
                policy: policy(input)?,
                lease_id: id(input)?,
                followers: few(input, id)?,
            })
        })?,
        active: few(input, |input| {
            Ok(api::ActiveRange {
                range_id: id(input)?,
                reason: number(input)? as i32,
                lai: number(input)?,
                closed: number(input)?,
            })
        })?,
        inactive: few(input, |input| {
            Ok(api::InactiveRange { range_id: id(input)?, lai: number(input)? })
        })?,
        closed: few(input, |input| Ok((policy(input)?, number(input)?)))?.into_iter().collect(),
    })
}

fn few<T>(
    input: &mut Unstructured,
    item: impl Fn(&mut Unstructured) -> Result<T>,
) -> Result<Vec<T>> {
    (0..input.int_in_range(0..=5u8)?.saturating_sub(2)).map(|_| item(input)).collect()
}

fn pair(input: &mut Unstructured) -> Result<Promise> {
    Ok(Promise { lai: Lai(number(input)?), closed: Timestamp(number(input)?) })
}

/// Few distinct values, so that entries meet, with both ends of the type among them.
fn id(input: &mut Unstructured) -> Result<u64> {
    Ok(input.int_in_range(0..=4u64)?.wrapping_sub(1))
}

fn number(input: &mut Unstructured) -> Result<u64> {
    Ok(input.int_in_range(0..=255u64)?.wrapping_sub(2))
}
