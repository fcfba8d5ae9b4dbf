//! What must hold for any input. cargo-fuzz and the seeded tests both run these.

use std::iter::from_fn;

use arbitrary::{Result, Unstructured};
use closedts_receiver::{AppliedWrite, Feed, Ingest};
use closedts_sender::{Consumer, Publisher};
use closedts_wire::{
    Change, Delta, GroupDelta, GroupId, Lai, NodeId, Promise, RangeId, Reason, Timestamp, api,
    codec::{Decoder, Message},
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
    let (mut feed, mut copy, mut input) =
        (Feed::default(), Ingest::default(), Unstructured::new(input));
    let (table, follower) = (feed.ingest().table().clone(), feed.subscribe());
    feed.start_audit();
    while !input.is_empty() {
        let before: Vec<_> =
            table.replicas().map(|replica| (replica, table.closed(replica))).collect();
        _ = table_step(&mut feed, &mut input);
        assert!(
            before
                .into_iter()
                .all(|(replica, was)| table.closed(replica).is_none_or(|now| Some(now) >= was))
        );
        for update in from_fn(|| feed.poll_update(&follower)) {
            copy.handle_update(api::Update::from(&*update).try_into().unwrap()).unwrap();
        }
        assert!(copy.groups().eq(feed.ingest().groups()));
    }
    (0..2).for_each(|sender| feed.restart(NodeId(sender)));
    table.replicas().for_each(|replica| drop(table.remove(replica)));
    while feed.ingest().needs_sweep() {
        feed.sweep();
    }
    assert_eq!(table.ranges(), 0);
}

/// Any Promise is refused whole, or gives deltas that a table accepts and that keep it in step.
pub fn promises(input: &[u8]) {
    let (mut publisher, mut input) = (Publisher::default(), Unstructured::new(input));
    POLICIES[..2].iter().for_each(|policy| publisher.add_policy(policy));
    let mut consumers = [Consumer::Local, Consumer::Peer(NodeId(1))]
        .map(|who| (publisher.subscribe(who), Ingest::default()));
    while !input.is_empty() {
        let before: Vec<_> = publisher.groups().collect();
        if publisher
            .handle_promise(promise(&mut input).unwrap_or_default(), Timestamp::NONE)
            .is_err()
        {
            assert!(publisher.groups().eq(before));
        }
        // The peer often falls behind.
        for (id, ingest) in consumers.iter_mut().take(1 + usize::from(input.len() % 16 == 0)) {
            while let Some(shared) = publisher.poll_delta(id) {
                ingest.handle_delta(NodeId(0), shared.delta().clone()).unwrap();
            }
        }
        let received = consumers[0].1.groups().map(|group| (group.members, group.closed));
        assert!(received.eq(publisher.groups().map(|group| (group.members, group.closed))));
    }
}

fn over_the_wire(message: Message) -> Message {
    Decoder::default().decode(message.encode().remove(0)).unwrap().unwrap()
}

fn table_step(feed: &mut Feed, input: &mut Unstructured) -> Result<()> {
    let (table, range, promise) =
        (feed.ingest().table().clone(), RangeId(id(input)?), pair(input)?);
    match input.int_in_range(0..=9)? {
        0 | 1 => _ = table.report(range, promise),
        2 => _ = table.replica(range).map(|replica| table.remove(replica)),
        3 => feed.sweep(),
        4 => feed.audit(AppliedWrite { range, lai: promise.lai, timestamp: promise.closed }),
        kind => {
            let raw = (kind == 5).then(|| {
                Decoder::default().decode(input.arbitrary::<Vec<u8>>().ok()?.into()).ok()?
            });
            let message = raw.flatten().unwrap_or(over_the_wire(Message::Delta(delta(input)?)));
            if let Message::Delta(delta) = message {
                _ = feed.handle_delta(NodeId(input.int_in_range(0..=1)?), delta);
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
