// Calls into Python while a user function is running, through shared memory.

function createChannel() {
  // The shared memory layout and states must match engine.py.
  const [STATE, LENGTH, IS_LAST, RECORD_INDEX] = [0, 1, 2, 3];
  const [SCRIPT_TURN, PYTHON_TURN, ABORTED] = [0, 1, 2];
  const HEADER_BYTES = 16;
  const memory = new SharedArrayBuffer(HEADER_BYTES + (1 << 21));
  const header = new Int32Array(memory, 0, HEADER_BYTES / 4);
  const payload = new Uint16Array(memory, HEADER_BYTES);

  // Python cannot wake a waiting script, so both sides poll the state.
  function yieldToPython() {
    Atomics.compareExchange(header, STATE, SCRIPT_TURN, PYTHON_TURN);
    while (Atomics.load(header, STATE) === PYTHON_TURN)
      Atomics.wait(header, STATE, PYTHON_TURN, 0.2);
    if (header[STATE] === ABORTED) throw new Error("The task has failed.");
  }

  function callPython(message) {
    let sentLength = 0;
    do {
      const length = Math.min(payload.length, message.length - sentLength);
      for (let i = 0; i < length; i++) payload[i] = message.charCodeAt(sentLength + i);
      sentLength += length;
      header[LENGTH] = length;
      header[IS_LAST] = sentLength === message.length;
      yieldToPython();
    } while (sentLength < message.length);
    let response = "";
    for (;;) {
      for (let i = 0; i < header[LENGTH]; i += 8192) {
        response += String.fromCharCode.apply(
          null,
          payload.subarray(i, Math.min(i + 8192, header[LENGTH])),
        );
      }
      if (header[IS_LAST]) return response;
      yieldToPython();
    }
  }

  function setRecordIndex(index) {
    header[RECORD_INDEX] = index;
  }

  setRecordIndex(-1);
  return { memory, callPython, setRecordIndex };
}
