// Finds the script's map, combine and reduce functions, by their names or through its `main`.

function createJobFinder({ formatForDisplay }) {
  const globalEval = eval;

  // Uses eval, because `let` and `const` declarations are not properties of globalThis.
  function findFunction(name) {
    const isName = typeof name === "string" && /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u.test(name);
    return isName && globalEval(`typeof ${name}`) === "function" ? globalEval(name) : undefined;
  }

  function requireFunction(name) {
    const candidate = typeof name === "function" ? name : findFunction(name);
    if (!candidate)
      throw new ReferenceError(`The script defines no function named ${formatForDisplay(name)}.`);
    return candidate;
  }

  const MISTAKEN_NAMES = {
    map: ["mapper", "Mapper"],
    combine: ["combiner", "Combiner", "Combine"],
    reduce: ["reducer", "Reducer", "Reduce"],
  };

  function findRoleFunction(name) {
    const mistakenName = !findFunction(name) && MISTAKEN_NAMES[name].find(findFunction);
    if (mistakenName) {
      throw new ReferenceError(
        `The script defines ${mistakenName}, but no function named ${name}. Rename it.`,
      );
    }
    return findFunction(name);
  }

  function runMain(main) {
    let submitted;
    main({
      createJob(name, map, reduce) {
        const job = {
          name: String(name),
          map: requireFunction(map),
          reduce: reduce && requireFunction(reduce),
        };
        return {
          setCombiner(combine) {
            job.combine = requireFunction(combine);
          },
          waitForCompletion() {
            if (submitted)
              throw new Error("A script runs one job. Put the next in a script of its own.");
            submitted = { ...job };
            return true;
          },
        };
      },
    });
    if (!submitted)
      throw new Error("main must end with job.waitForCompletion(true), or no job runs.");
    return submitted;
  }

  return function findJob() {
    const main = findFunction("main");
    if (main) return runMain(main);
    return {
      name: "",
      map: findRoleFunction("map") ?? requireFunction("map"),
      combine: findRoleFunction("combine"),
      reduce: findRoleFunction("reduce"),
    };
  };
}
