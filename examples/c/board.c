/* Runs the max pool of max_pool.c on exported files, as a board with no worker would.
 *
 *   cc -O2 -I include examples/c/board.c -o board -lm
 *   opcheck export examples/c --raw --out cases
 *   for folder in cases/packed*; do ./board "$folder"; done
 *   opcheck run examples/c -b files@cases
 */
#include <stdio.h>
#include <stdlib.h>

#include "max_pool.c"

enum { RANK = 5, LONGEST_PATH = 4096, LONGEST_MANIFEST = 1 << 16 };

static const char *folder;
static char manifest[LONGEST_MANIFEST];

static void fail(const char *what, const char *name) {
    fprintf(stderr, "%s: %s %s\n", folder, what, name);
    exit(1);
}

static FILE *open_in_folder(const char *name, const char *mode) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) fail("cannot open", name);
    return file;
}

/* Reads the one or several numbers of the first `key` that follows `after`, and counts them. */
static int64_t numbers(const char *after, const char *key, int64_t *values) {
    char *text = strstr(manifest, after);
    if (!text || !(text = strstr(text, key))) fail("the manifest has no", key);
    text += strlen(key) + strspn(text + strlen(key), ": ");
    int is_list = *text == '[';
    int64_t count = 0;
    while (count < (is_list ? RANK : 1)) {
        char *end;
        values[count] = strtoll(text + is_list, &end, 10);
        if (end == text + is_list) break;
        count++;
        text = end + strspn(end, " \n");
        if (*text != ',') break;
    }
    return count;
}

typedef struct {
    OpcheckTensor tensor;
    OpcheckTensor *pointer;
    int64_t shape[RANK], strides[RANK];
    const char *file;
} Buffer;

static void allocate(Buffer *buffer, const char *file) {
    if (numbers(file, "\"stored_shape\"", buffer->shape) != RANK) fail("NC1HWC0 is due in", file);
    int64_t size = 1;
    for (int axis = RANK - 1; axis >= 0; axis--) {
        buffer->strides[axis] = size;
        size *= buffer->shape[axis];
    }
    buffer->tensor.dl = (DLTensor){.data = calloc(size, sizeof(float)),
                                   .ndim = RANK,
                                   .dtype = {kDLFloat, 32, 1},
                                   .shape = buffer->shape,
                                   .strides = buffer->strides};
    buffer->pointer = &buffer->tensor;
    buffer->file = file;
}

static void load(Buffer *buffer, const char *name) {
    allocate(buffer, name);
    FILE *file = open_in_folder(name, "rb");
    size_t size = stored(&buffer->tensor.dl);
    if (fread(buffer->tensor.dl.data, sizeof(float), size, file) != size) fail("cannot read", name);
    fclose(file);
}

static void save(const Buffer *buffer) {
    FILE *file = open_in_folder(buffer->file, "wb");
    fwrite(buffer->tensor.dl.data, sizeof(float), stored(&buffer->tensor.dl), file);
    if (fclose(file)) fail("cannot write", buffer->file);
}

int main(int count, char **words) {
    folder = count == 2 ? words[1] : ".";
    FILE *file = open_in_folder("manifest.json", "r");
    if (!fread(manifest, 1, sizeof manifest - 1, file)) fail("cannot read", "manifest.json");
    fclose(file);

    static Buffer input, output, upstream, grad;
    load(&input, "input.input.bin");
    allocate(&output, "got.output.bin");
    OpcheckArg args[5] = {{.name = "input", .count = 1, .tensors = &input.pointer}};
    OpcheckCall call = {.arg_count = 1, .args = args, .output_count = 1, .outputs = &output.pointer};
    const char *attributes[] = {"kernel_size", "stride", "padding", "dilation"};
    int64_t values[4][RANK];
    for (int index = 0; index < 4; index++) {
        char key[32];
        snprintf(key, sizeof key, "\"%s\"", attributes[index]);
        int64_t given = numbers("\"attrs\"", key, values[index]);
        OpcheckArg arg = {.name = attributes[index], .count = given, .ints = values[index]};
        if (given) args[call.arg_count++] = arg;
    }
    if (max_pool2d(&call) != OPCHECK_OK) fail("max_pool2d:", call.message);
    save(&output);

    if (!strstr(manifest, "upstream.bin")) return 0;
    load(&upstream, "upstream.bin");
    allocate(&grad, "got.grad.input.bin");
    args[0].grads = &grad.pointer;
    call.upstream = &upstream.pointer;
    if (max_pool2d_backward(&call) != OPCHECK_OK) fail("max_pool2d_backward:", call.message);
    save(&grad);
    return 0;
}
