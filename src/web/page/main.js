// Asks for the jobs once a second, and shows the one that the address names: `#JOB/OPERATOR`.

import { el, patch, tag } from "./dom.js";
import { addRates, isOver } from "./figures.js";
import { graph } from "./graph.js";
import { cause, heading, tiles, titleOf, toneOf } from "./overview.js";
import { checkpoints, notices, splits, subtasks } from "./panels.js";

const [INTERVAL, TIMEOUT] = [1000, 5000];

let listing = { version: "", jobs: [], warnings: [] };
let isConnected = true;

function jobPage(job, number) {
  const hasState = job.operators.findIndex((operator) => operator.state);
  const selected = job.operators[number - 1] ? number - 1 : Math.max(hasState, 0);
  return [
    heading(job),
    el("div", { id: "cause" }, cause(job, listing.warnings)),
    tiles(job),
    graph(job, selected),
    subtasks(job, selected),
    splits(job),
    el("div.pair", checkpoints(job), notices([...job.history.notices, ...listing.warnings])),
  ];
}

function show() {
  const { jobs, version } = listing;
  const [id, number] = location.hash.slice(1).split("/");
  const job =
    jobs.find((job) => encodeURIComponent(job.id) === id) ?? jobs.findLast((job) => !isOver(job)) ?? jobs.at(-1);
  const tab = (each) =>
    el(
      "a",
      { href: `#${encodeURIComponent(each.id)}`, "aria-current": each === job },
      el(`i.dot.${toneOf(each)}`),
      titleOf(each),
    );
  const bar = el(
    "header.bar",
    el("span.brand", { title: `weir ${version}` }, el("img", { src: "icon.svg", alt: "" }), "weir"),
    el("nav", jobs.toReversed().map(tab)),
    !isConnected && tag("weir does not answer: these figures are old", "bad"),
    el("span.note", "times in UTC"),
    el("a.note", { href: "metrics" }, "metrics"),
  );
  const content = job ? jobPage(job, Number(number)) : el("p.empty", "No job has started yet.");
  document.title = job ? `${titleOf(job)} · weir` : "weir";
  patch(
    document.getElementById("page"),
    el(`div.${isConnected ? "" : "stale"}`, { id: "page" }, bar, el("main", content)),
  );
}

async function refresh() {
  const answer = await fetch("api/jobs", { signal: AbortSignal.timeout(TIMEOUT) })
    .then((response) => response.json())
    .catch(() => null);
  isConnected = answer !== null;
  answer?.jobs.forEach((job) =>
    addRates(
      job,
      listing.jobs.find((known) => known.id === job.id),
    ),
  );
  listing = answer ?? listing;
  setTimeout(refresh, INTERVAL);
  show();
}

addEventListener("hashchange", show);
refresh();
