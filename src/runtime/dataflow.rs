//! A worker's chains as timely operators.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Probe;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::{ProbeHandle, Scope, Stream};
use timely::scheduling::Activator;

use super::chain::{Chain, Shared};
use super::cluster::{Dispatch, Parcel, Receipt};
use super::control::Attempt;
use super::graph::{JobGraph, NodeId};
use super::pace::Time;
use crate::error::{Error, Result};

/// What the worker's loop shares with the timely operators.
pub struct Local {
    pub shared: Shared,
    pub failure: Option<Error>,
}

type Parcels<'scope> = Stream<'scope, u128, Vec<Parcel>>;

/// Makes one timely operator of each chain. Every worker has all of them, even those that it has no subtask of.
pub fn build_dataflow(
    attempt: &Arc<Attempt>,
    scope: Scope<'_, u128>,
    local: &Rc<RefCell<Local>>,
    probe: &ProbeHandle<u128>,
    waker: &Waker,
) -> Result<Vec<Activator>> {
    let (graph, subtask) = (&attempt.graph, scope.index());
    let mut chains = Vec::new();
    for (index, nodes) in graph.chains().into_iter().enumerate() {
        let exits = exits(graph, &nodes);
        let edges: Vec<_> = exits.iter().map(|&(to, input)| (to, &graph.nodes[to].inputs[input])).collect();
        let runs_here = subtask < graph.nodes[nodes[0]].parallelism;
        let chain = runs_here.then(|| Chain::new(attempt, (index, subtask), &nodes, &edges, waker)).transpose()?;
        chains.push((nodes[0], exits, chain));
    }

    let mut streams: HashMap<(NodeId, usize), Parcels<'_>> = HashMap::new();
    let mut activators = Vec::new();
    for (head, exits, mut chain) in chains {
        let mut builder = OperatorBuilder::new(graph.nodes[head].identity.name.clone(), scope);
        activators.push(scope.activator_for(builder.operator_info().address));
        let mut inputs: Vec<_> = (0..graph.nodes[head].inputs.len())
            .map(|edge| {
                let stream = streams.remove(&(head, edge)).expect("chains are built in order");
                let input = builder.new_input(stream, Exchange::new(|parcel: &Parcel| parcel.receiver() as u64));
                (input, Receipt::new(&graph.nodes[head].inputs[edge].partitioning))
            })
            .collect();
        let mut outputs = Vec::new();
        for exit @ (to, edge) in exits {
            let (output, stream) = builder.new_output();
            outputs.push((output, Dispatch::new(&graph.nodes[to].inputs[edge].partitioning, attempt.layout.local())));
            streams.insert(exit, stream);
        }
        // Nothing is sent here. Its capability alone shows the probe how far the chain has come.
        builder.new_output::<Vec<()>>().1.probe_with(probe);

        let local = Rc::clone(local);
        builder.build(move |mut capabilities| {
            if chain.is_none() {
                capabilities.clear();
            }
            move |frontiers| {
                let Some(chain) = &mut chain else { return };
                let Local { shared, failure } = &mut *local.borrow_mut();
                for (edge, (input, receipt)) in inputs.iter_mut().enumerate() {
                    input.for_each(|stamp, parcels| {
                        let time = Time(*stamp.least().expect("a message has a time"));
                        for parcel in parcels.drain(..) {
                            match receipt.unpack(parcel) {
                                Ok(envelope) => chain.receive(edge, time, envelope),
                                Err(error) => drop(failure.get_or_insert(error)),
                            }
                        }
                    });
                }
                if failure.is_some() {
                    return;
                }
                let frontier = frontiers.iter().filter_map(|frontier| frontier.frontier().first().copied()).min();
                let next = chain.run(shared, frontier.map(Time)).and_then(|next| {
                    for (((output, dispatch), sender), capability) in
                        outputs.iter_mut().zip(&mut chain.senders).zip(&capabilities)
                    {
                        let parcels = sender.outbox.drain(..).map(|envelope| dispatch.pack(envelope));
                        output.activate().give(capability, &mut parcels.collect::<Result<Vec<_>>>()?);
                    }
                    Ok(next)
                });
                let next = next.unwrap_or_else(|error| {
                    *failure = Some(error);
                    chain.time
                });
                shared.round.worked |= next != chain.time;
                chain.time = next;
                capabilities.iter_mut().for_each(|capability| capability.downgrade(&next.0));
            }
        });
    }
    Ok(activators)
}

/// The edges that leave a chain: the node that each enters, and its position among that node's edges.
fn exits(graph: &JobGraph, chain: &[NodeId]) -> Vec<(NodeId, usize)> {
    let heads = (0..graph.nodes.len()).filter(|&node| graph.chained_to(node).is_none());
    let edges = heads.flat_map(|head| (0..graph.nodes[head].inputs.len()).map(move |edge| (head, edge)));
    edges.filter(|&(head, edge)| chain.contains(&graph.nodes[head].inputs[edge].from)).collect()
}
