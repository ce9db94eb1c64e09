// Indices into the shared Int32Array through which the page signals a blocked worker.

// Incremented whenever another cell changes. The worker calls Atomics.wait on this cell.
export const WAKE = 0;
export const INTERRUPTED = 1;
// The number of uploaded files, or -1 while the upload dialog is open.
export const UPLOADED = 2;
// The id of the request whose response is in the response buffer, and its length in bytes.
export const RESPONSE_ID = 3;
export const RESPONSE_LENGTH = 4;
export const CELL_COUNT = 5;
