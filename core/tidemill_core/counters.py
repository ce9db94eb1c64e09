"""The names of the built-in counters, and the limits on custom counters."""

MAP_INPUT_RECORDS = "map_input_records"
MAP_OUTPUT_RECORDS = "map_output_records"
COMBINE_INPUT_RECORDS = "combine_input_records"
COMBINE_OUTPUT_RECORDS = "combine_output_records"
SPILLED_RECORDS = "spilled_records"
SHUFFLE_BYTES = "shuffle_bytes"
REDUCE_INPUT_GROUPS = "reduce_input_groups"
REDUCE_INPUT_RECORDS = "reduce_input_records"
REDUCE_OUTPUT_RECORDS = "reduce_output_records"
OUTPUT_RECORDS = "output_records"
SKIPPED_RECORDS = "skipped_records"
# Records of a stream that arrived after their window was emitted.
LATE_RECORDS = "late_records"
BYTES_READ = "bytes_read"
BYTES_WRITTEN = "bytes_written"
# Rows that the CSV reader omitted.
CSV_TITLE_LINES = "csv_title_lines"
CSV_UNIT_ROWS = "csv_unit_rows"
CSV_BLANK_ROWS = "csv_blank_rows"
CSV_REPEATED_HEADERS = "csv_repeated_headers"
CSV_TOTAL_ROWS = "csv_total_rows"
# Added by the coordinator, for map tasks whose file system reports block locations.
DATA_LOCAL_MAPS = "data_local_maps"
REMOTE_MAPS = "remote_maps"

BUILT_IN = (
    MAP_INPUT_RECORDS,
    MAP_OUTPUT_RECORDS,
    COMBINE_INPUT_RECORDS,
    COMBINE_OUTPUT_RECORDS,
    SPILLED_RECORDS,
    SHUFFLE_BYTES,
    REDUCE_INPUT_GROUPS,
    REDUCE_INPUT_RECORDS,
    REDUCE_OUTPUT_RECORDS,
    OUTPUT_RECORDS,
    SKIPPED_RECORDS,
    LATE_RECORDS,
    CSV_TITLE_LINES,
    CSV_UNIT_ROWS,
    CSV_BLANK_ROWS,
    CSV_REPEATED_HEADERS,
    CSV_TOTAL_ROWS,
    BYTES_READ,
    BYTES_WRITTEN,
    DATA_LOCAL_MAPS,
    REMOTE_MAPS,
)

MAX_COUNTERS = 1000
MAX_NAME_CHARACTERS = 256
