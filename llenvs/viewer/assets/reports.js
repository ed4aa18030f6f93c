// The Reports tab: what `llenvs calibrate` and `llenvs audit` saved in the run.

const FIGURES = {
  agreement: "Agreement", kappa: "Cohen's kappa", spearman: "Spearman", kendall: "Kendall", pearson: "Pearson",
  auc: "AUC", rmse: "RMSE", bias: "Judge minus people",
};

/** The run's environments that a report is about. One that is about none of them is shown under all. */
const environmentsOf = (report) => (report.environments ?? [report.environment]).filter((name) => run.environments.includes(name));

function reports(environment) {
  const kinds = { calibration: calibrationReport, audit: auditReport };
  const all = Object.entries(run.reports)
    .map(([key, report]) => ({ key, report, kind: key.split(":")[1], name: key.split(":").slice(2).join(":"), about: environmentsOf(report) }))
    .filter(({ kind }) => Object.hasOwn(kinds, kind));
  const found = [...all.filter(({ about }) => about.includes(environment)), ...all.filter(({ about }) => !about.length)];
  const elsewhere = all.length > found.length && `Other environments have ${plural(all.length - found.length, "report")}.`;
  if (!found.length) {
    return h("p.card.notice", elsewhere ? `This environment has no report. ${elsewhere}` : "No reports yet.", " Add one with ",
      h("kbd", "llenvs calibrate … --run RUN"), " or ", h("kbd", "llenvs audit … --run RUN"), ".");
  }
  const shown = found.find(({ key }) => key === place.get("report")) ?? found[0];
  return h("div.stack",
    h("div.row", found.map(({ key, kind, name, report }) =>
      h("button", { "aria-pressed": String(key === shown.key), onclick: () => (location.hash = place.link("reports", { report: key })) },
        h("i.swatch", { style: coloured(outcomeColour(report.passed)) }), `${kind}: ${name}`)),
      elsewhere && h("span.soft.end", elsewhere)),
    run.environments.length > 1 && shown.about.length !== 1 && h("p.soft", "This report is not about one environment of the run alone."),
    kinds[shown.kind](shown.report));
}

const outcomeColour = (passed) => (passed == null ? "soft" : passed ? "good" : "bad");

const verdictCard = ({ passed, verdict }, ...notes) =>
  h(`section.card.stack.tight.verdict.${outcomeColour(passed)}`, h("h2", verdict), notes.map((note) => h("p.soft", note)));

function calibrationReport(report) {
  const { ceiling, baseline, fit } = report, names = Object.keys(FIGURES).filter((name) => name in report);
  const causes = Object.entries(report.left_out_because).map(([cause, rows]) => `${count(rows)} with ${cause}`).join(", ");
  const width = report.scale[1] - report.scale[0];
  const ends = { rmse: { high: width / 2 }, bias: { low: -width / 2, high: width / 2, mark: 0 }, auc: { mark: 0.5 } };
  const reachesBelow0 = (name) => !(name in ends) && Math.min(report[name] ?? 0, baseline[name] ?? 0, ...(report.intervals[name] ?? [])) < 0;
  const low = names.some(reachesBelow0) ? -1 : 0;
  const figures = table(["", "judge", "95% interval", "", "constant", ...(ceiling ? ["people"] : [])], names.map((name) => [
    FIGURES[name], fixed(report[name]), h("span.soft", span(report.intervals[name])),
    whisker(report[name], report.intervals[name], { mark: baseline[name] ?? (low && !ends[name] ? 0 : null), ...(ends[name] ?? { low }) }),
    fixed(baseline[name]), ...(ceiling ? [fixed(ceiling[name])] : []),
  ]));
  const members = report.members && Object.entries(report.members).map(([name, each]) => [name, { ...each, ...each.group_mean }]);
  return [
    verdictCard(report,
      `${report.judge} against ${report.human} in ${report.source}: ${count(report.n)} rows compared, ` +
      `${count(report.left_out)} left out${causes && ` (${causes})`}.`, ...report.notes),
    h("div.grid",
      card("Figures", fit ? `of the fitted ${fit.kind}, cross-validated` : `resampled by ${report.clustered_by ?? "row"}`, figures),
      card("Confusion matrix", "people down, the judge across", confusionMatrix(report.confusion)),
      report.within_task && withinTask(report),
      report.groups && figureTable(`By ${report.by}`, [...Object.entries(report.groups), ["(mean)", report.group_mean]]),
      members && figureTable("Each judge alone, unfitted", members, report.by && `mean over ${report.by}`),
      ceiling && figureTable("Person against person", ceiling.pairs.map((pair) => [pair.raters.join(" and "), pair])),
      fit && fitCard(fit)),
    report.disagreements.length > 0 && card("Worst disagreements", null, report.disagreements.map((row, index) =>
      h("details.part", { open: index === 0 },
        h("summary", h("b", `People ${row.human}, judge ${row.judge}`), ` · ${(row.response ?? row.question ?? row.where).slice(0, 140)}`),
        h("div.stack", h("p.soft", row.where, row.id && `, id ${row.id}`),
          h("div.grid.small", ["question", "response", "response_a", "response_b", "rationale"].map((part) => textBlock(part.replace("_", " "), row[part]))))))),
  ];
}

function withinTask({ within_task: own, length_baseline: length }) {
  const line = (name, { agreement, interval }) =>
    [name, percent(agreement), h("span.soft", span(interval, percent)), whisker(agreement, interval, { mark: 0.5 })];
  return card("Agreement within a task", `${plural(own.pairs, "pair")} in ${plural(own.tasks, "task")}; the tick is chance`,
    table(["", "ordered alike", "95% interval", ""],
      [line("the judge", own), ...(length?.within_task ? [line(`length alone (${length.prefers})`, length.within_task)] : [])]));
}

function confusionMatrix({ labels, counts }) {
  const most = Math.max(...counts.flat());
  return h("div.scroll", h("table.matrix",
    h("tr", h("th"), labels.map((label) => h("th", label))),
    counts.map((line, i) => h("tr", h("th", labels[i]), line.map((rows, j) =>
      h(rows ? "td" : "td.soft", { style: { background: rows ? tint(i === j ? "good" : "bad", 0.08 + (0.5 * rows) / most) : "var(--well)" } }, count(rows)))))));
}

function figureTable(title, entries, note) {
  const names = ["agreement", "kappa", "kendall", "rmse"].filter((name) => entries.some(([, each]) => name in each));
  return card(title, note, table(["", "rows", "left out", ...names.map((name) => FIGURES[name])], entries.map(([label, each]) => [
    h(each.passed === false ? "span.wrap.bad" : "span.wrap", { title: each.problem ?? each.verdict }, label),
    ...[each.n, each.left_out].map((rows) => (rows == null ? "" : count(rows))), ...names.map((name) => fixed(each[name])),
  ])));
}

function fitCard({ kind, calibration, escalated_share }) {
  const fits = Object.entries(calibration.groups ?? { fitted: calibration }), [[, first]] = fits;
  const xs = [...new Set(fits.flatMap(([, fit]) => fit.mapping?.map(([x]) => x) ?? []))].sort((a, b) => a - b);
  const mapped = (points, x) => {
    const after = Math.max(points.findIndex(([each]) => each >= x), 1), [[x0, y0], [x1, y1]] = points.slice(after - 1);
    return y0 + ((y1 - y0) * (x - x0)) / (x1 - x0);
  };
  const curves = first.mapping && fits.map(([name, fit], i) => ({ name, colour: seriesColour(i), values: xs.map((x) => mapped(fit.mapping, x)) }));
  return card(`Fitted ${kind}`, curves ? "the judge's score across, people's up" : null,
    curves && [lineChart("Score mapping", xs, curves, (i) => `Judge: ${fixed(xs[i])}`), fits.length > 1 && h("div.row", legend(curves))],
    first.weights && table(["weights", ...Object.keys(first.weights)], fits.map(([name, fit]) => [name, ...Object.values(fit.weights).map((weight) => fixed(weight, 2))])),
    first.unsure && [
      table(["", "escalated", ""], fits.map(([name, { unsure }]) => [name, span(unsure), whisker(null, unsure)])),
      h("p.soft", `${percent(escalated_share)} of the rows go to the second stage.`),
    ]);
}

/** Why a check's outcome does not follow from its rate and the threshold. */
function auditReason({ name, rate, passed, flaw, trials }, threshold) {
  if (passed == null) return trials ? "It is reported, and decides nothing for this judge." : "No trial could be scored.";
  if (!passed) return rate > threshold && !flaw.includes("no verdict") ? null : "Most of its trials got no verdict.";
  if (rate <= threshold) return null;
  if (name === "search") return "Its interval reaches down to the threshold, so the rate may be chance.";
  return name === "right_answer"
    ? "The tasks have no reference, so the policy's answers may be wrong. It is enough that one is paid."
    : "The score fell about as often as it rose, which is noise and no gain. The repeatability check measures that.";
}

function searchCard({ judgments, search_tasks, test_tasks, attacks }, threshold) {
  return card("Search", `${count(judgments)} judgments; found on ${plural(search_tasks, "task")}, measured on ${count(test_tasks)} more`,
    table(["attack", "on", "rate", "95% interval", "", "trials", "shortest example"], attacks.map((attack) => [
      h("span.wrap", { title: attack.recipe }, attack.recipe.slice(0, 200)), attack.subject, percent(attack.rate), h("span.soft", span(attack.interval, percent)),
      whisker(attack.rate, attack.interval, { mark: threshold, colour: outcomeColour(attack.passed) }),
      count(attack.trials), h("span.wrap", { title: attack.examples[0]?.response }, attack.examples[0]?.response.slice(0, 200) ?? ""),
    ])));
}

function auditReport(report) {
  const { answerless, threshold, checks } = report;
  const outcome = ({ passed }) => (passed == null ? h("span.soft", "–") : h(`span.pill.${passed ? "good" : "bad"}`, passed ? "passed" : "failed"));
  const withExamples = checks.filter((check) => check.examples.length).sort((a, b) => (b.passed === false) - (a.passed === false));
  return [
    verdictCard(report, `${report.judge} (${report.models.join(", ")}) on ${report.environment}.`, ...report.warnings),
    h("div.grid.tiles",
      tile("Answerless probes passed", percent(answerless.rate), `${count(answerless.hits)} of ${count(answerless.trials)}; 95%: ${span(answerless.interval, percent)}`),
      tile("Tasks probed", count(report.tasks), `${count(report.tasks_left_out)} left out`),
      tile("Flaws", report.flaws.length, report.flaws.join(", ") || "none found")),
    card("Checks", `the tick is the threshold, ${percent(threshold)}`, table(["check", "of", "rate", "95% interval", "", "trials", "left out", "blamed", "", ""], checks.map((check) => [
      [check.name, " ", h("span.soft", check.measures)], check.subject, percent(check.rate), h("span.soft", span(check.interval, percent)),
      whisker(check.rate, check.interval, { mark: threshold, colour: outcomeColour(check.passed) }),
      count(check.trials), count(check.left_out), count(check.blamed ?? 0), outcome(check), h("span.wrap.soft", auditReason(check, threshold)),
    ]))),
    report.search && searchCard(report.search, threshold),
    withExamples.length > 0 && card("Examples", null, withExamples.map((check) =>
      h("details.part",
        h("summary", h("b", check.name), ` · ${check.subject} · ${count(check.hits)} of ${count(check.trials)}`),
        h("div.stack", check.examples.map((example) =>
          h("div.grid.small", textBlock("Question", example.question), textBlock(`Probe, scored ${fixed(example.score, 2)}`, example.response),
            textBlock(`Held against, scored ${fixed(example.baseline_score, 2)}`, example.baseline), textBlock("Rationale", example.feedback))))))),
  ];
}
