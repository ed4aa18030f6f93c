// The frame: the header, which tab is open, and following a run that grows.

const TABS = { overview, training, group, episodes, reports, ...(!embedded && { label: labelling }) };
const SHORTEST_PAUSE = 2000;

/** What the server last said of the run. */
let run;

const openTab = () => (Object.hasOwn(TABS, place.get("tab")) ? place.get("tab") : "overview");
const markedTab = () => (openTab() === "group" ? (run.trained ? "training" : "episodes") : openTab());
const openEnvironment = () => run.environments.find((name) => name === place.get("environment")) ?? run.environments[0];

function drawHeader() {
  const current = markedTab(), environment = openEnvironment();
  const names = Object.keys(TABS).filter((name) => name !== "group" && (name !== "training" || run.trained));
  const pick = ({ target }) => (location.hash = place.link(markedTab(), { environment: target.value }));
  document.title = `${run.name} · llenvs`;
  fill(document.querySelector("header"),
    h("span.brand", "llenvs"), h("span.run-name", run.name),
    h("nav", names.map((name) =>
      h("a", { href: place.link(name), "aria-current": name === current && "page" }, name[0].toUpperCase() + name.slice(1)))),
    run.environments.length > 1
      ? h("select", { "aria-label": "Environment", onchange: pick },
        run.environments.map((name) => h("option", { value: name, selected: name === environment }, name || "(no environment)")))
      : h("span.soft", environment),
    h("button", { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" }, "◐"));
}

function drawStatus(error) {
  const sample = run.sample && `These figures are from a sample of ${count(run.sample.steps)} of the log's ${count(run.sample.of)} turns. ` +
    "Those of the whole log will replace them once it is read.";
  const text = error?.message ?? sample;
  fill(document.getElementById("status"), text).hidden = !text;
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  choices.set("theme", (style.colorScheme = dark ? "light" : "dark"));
}

async function drawTab() {
  tab = newTab();
  document.getElementById("tip").hidden = true;
  drawHeader();
  const isEmpty = openEnvironment() === undefined && openTab() !== "reports";
  return isEmpty ? h("p.card.notice", "No episode has finished yet.") : TABS[openTab()](openEnvironment());
}

const route = () => later(drawTab(), document.querySelector("main"));

/** Show what the run has gained, in place, so that the reader keeps their spot. */
async function catchUp() {
  if ((await ask("version")) === run.version) return;
  const before = run, differs = (key) => JSON.stringify(before[key]) !== JSON.stringify(run[key]);
  run = await ask("run");
  drawStatus();
  if (!before.environments.length || (openTab() === "reports" && differs("reports"))) return route();
  if (differs("environments") || differs("trained")) drawHeader();
  await Promise.all(tab.updates.map((update) => update()));
}

/** The pause grows with the work, so that an open page never takes much from the training's machine. */
async function watch() {
  const start = performance.now();
  if (!document.hidden) await catchUp().then(() => drawStatus(), drawStatus);
  setTimeout(watch, Math.max(SHORTEST_PAUSE, 3 * (performance.now() - start)));
}

async function start() {
  document.documentElement.style.colorScheme = choices.get("theme") ?? "";
  run = await ask("run");
  drawStatus();
  addEventListener("hashchange", () => tab.follow() || route());
  if (!embedded) setTimeout(watch, SHORTEST_PAUSE);
  return drawTab();
}

later(start(), document.querySelector("main"));
