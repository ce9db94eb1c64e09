// The iterator over one key's values. `fetchValues` returns the next chunk of a spilled group.

function createValuesClass(fetchValues) {
  class Values {
    #items;
    #index;
    #end;
    #hasMoreChunks;
    length;

    constructor(items, start, end, length) {
      this.#items = items;
      this.#index = start;
      this.#end = end;
      this.#hasMoreChunks = length > end - start;
      this.length = length;
    }

    get [Symbol.toStringTag]() {
      return "Values";
    }

    hasNext() {
      if (this.#index === this.#end && this.#hasMoreChunks) {
        this.#items = fetchValues();
        this.#index = 0;
        this.#end = this.#items.length;
        this.#hasMoreChunks = this.#end > 0;
      }
      return this.#index < this.#end;
    }

    next() {
      if (!this.hasNext()) throw new RangeError("values.next() was called after the last value.");
      return this.#items[this.#index++];
    }

    *[Symbol.iterator]() {
      while (this.hasNext()) yield this.#items[this.#index++];
    }
  }

  // Only properties that Values lacks reach this proxy, so it does not slow down Values' methods.
  Object.setPrototypeOf(
    Values.prototype,
    new Proxy(
      {},
      {
        get(target, name, receiver) {
          if (
            typeof name === "string" &&
            !(name in target) &&
            (/^-?\d+$/.test(name) || name in [])
          ) {
            throw new TypeError(
              "values is not an array: it yields each value once. Use values.next(), " +
                "for (const value of values), or [...values] to make an array.",
            );
          }
          return Reflect.get(target, name, receiver);
        },
      },
    ),
  );

  return Values;
}
