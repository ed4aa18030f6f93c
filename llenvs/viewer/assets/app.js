// The frame: the header, and which tab is open.

const TABS = { overview: "Overview", episodes: "Episodes", reports: "Reports", ...(!embedded && { label: "Label" }) };
const run = ask("run");

function frame(run) {
  const tab = Object.hasOwn(TABS, place.get("tab")) ? place.get("tab") : "overview";
  const environment = run.environments.find((name) => name === place.get("environment")) ?? run.environments[0];
  const pick = ({ target }) => (location.hash = place.link(tab, { environment: target.value }));
  document.title = `${run.name} · llenvs`;
  fill(document.querySelector("header"),
    h("span.brand", "llenvs"), h("span.run-name", run.name),
    h("nav", Object.entries(TABS).map(([name, label]) => h("a", { href: place.link(name), "aria-current": name === tab && "page" }, label))),
    run.environments.length > 1
      ? h("select", { "aria-label": "Environment", onchange: pick },
        run.environments.map((name) => h("option", { value: name, selected: name === environment }, name || "(no environment)")))
      : h("span.soft", environment),
    h("button", { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" }, "◐"));
  if (tab === "reports") return reports(run);
  if (environment === undefined) return h("p.card.notice", "No episode has finished yet. Reload the page to look again.");
  return { overview, episodes, label: labelling }[tab](environment);
}

function switchTheme() {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
}

function route() {
  keys = {};
  document.getElementById("tip").hidden = true;
  later(run.then(frame), document.querySelector("main"));
}

addEventListener("hashchange", route);
route();
