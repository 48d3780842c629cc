"""Lists every bound on input. docs/reference/limits.md says what happens past each of them."""

# Messages and HTTP requests
MESSAGE_BYTES = 4 * 2**20
REQUEST_BYTES = 16 * 2**20
REQUEST_RECORDS = 250_000  # This also bounds the rows inside a request's records.
REQUESTS_IN_FLIGHT = 64
MIN_REQUESTS_PER_MONITOR = 4  # A monitor may have this many in flight, whatever the others have.
CONNECTIONS = 1024  # A low limit on open files lowers this too.
NESTING = 200  # The depth of arrays and objects in a JSON message.
ID_LENGTH = 1024
LABEL_LENGTH = 256
LEAST_WEIGHT = 1e-9
GREATEST_WEIGHT = 1e12
GREATEST_AMOUNT = 1e15

# One Kafka record batch, or one block of an Avro file, once it is decompressed
BATCH_BYTES = 64 * 2**20
BATCH_RECORDS = 500_000
BATCH_HEADERS = 2_000_000

# Files
JSON_ITEM_BYTES = 16 * 2**20  # One record of a file that is a JSON array.
TABLE_COLUMNS = 100_000
# Reading a workbook or a Parquet file may take this much memory, plus so much for each byte.
READER_MEMORY_BYTES = 512 * 2**20
READER_MEMORY_PER_FILE_BYTE = 64
# A compressed file may expand to this size, plus so much for each byte. gzip cannot exceed that.
UNPACKED_BYTES = 256 * 2**20
UNPACKED_PER_FILE_BYTE = 1100
# A compressed file that is one JSON object may expand to this size, or to so much for each byte.
JSON_OBJECT_BYTES = 32 * 2**20
JSON_OBJECT_PER_FILE_BYTE = 20
FILE_REJECTIONS = 1_000_000  # One more is allowed for each byte of the files.

# The config
CONFIG_BYTES = 4 * 2**20
CONFIG_NESTING = 50
CONFIG_VALUES = 1_500_000  # The values in the YAML, once its aliases are expanded.
MONITORS = 500
SHARDS = 16
CLASSES = 100
CLASSES_IN_FULL = 12  # With more classes, empty cells and each class's curves are not exported.
LABELS = 30  # Of a multi-label monitor. All that is known of an item's labels fits one integer.
WINDOWS = 12
COUNT_WINDOW_PAIRS = 20_000  # The size of a window that holds the last so many pairs.
COHORT_DELAY_IN_LENGTHS = 100  # A window's `delay` may be so many times its `length`.
SLICE_DIMENSIONS = 8
FEATURES = 500  # This also bounds the fields that the patterns match.
ANNOTATIONS = 200
ANNOTATION_LENGTH = 1000

# What one monitor keeps
VERSIONS = 32
VERSIONS_OF_ONE_ID = 16
OCCASIONS_OF_ONE_ID = 32  # An occasion is one time that an id was scored.
SLICE_VALUES = 100
INPUT_COLUMNS = FEATURES + SLICE_DIMENSIONS + 1  # The sample also has the slices and the version.
CATEGORY_TEXTS = 500  # For each feature. Further categories are watched, but not named.
SERIES = 100_000  # The config may allow more.
SERIES_PER_SKETCH = 125  # A monitor keeps one score sketch for every so many series of its limit.
WINDOW_CACHE_BYTES = 256 * 2**20
