/* max_pool2d on float32 tensors in NC1HWC0, as an Ascend kernel sees them.
 *
 *   cc -shared -fPIC -O2 -I include examples/c/max_pool.c -o libmax_pool.so
 *   opcheck run examples/c -b c@libmax_pool.so
 */
#include <math.h>

#include "opcheck.h"

const char *opcheck_layouts(void) { return "NC1HWC0"; }

/* The input is packed even where a spec does not say so, and the output follows it. */
const char *opcheck_format(const char *op, const char *tensor) {
    (void)op;
    return strcmp(tensor, "input") == 0 ? "NC1HWC0" : NULL;
}

typedef struct {
    int64_t size[2], kernel[2], stride[2], padding[2], dilation[2], lanes;
    const float *input;
} Pool;

static Pool pool_of(const OpcheckCall *call) {
    const DLTensor *input = &opcheck_tensor(call, "input")->dl;
    Pool pool;
    pool.input = input->data;
    pool.lanes = input->shape[4];
    for (int axis = 0; axis < 2; axis++) {
        pool.size[axis] = input->shape[2 + axis];
        pool.kernel[axis] = opcheck_int(call, "kernel_size", axis, 1);
        pool.stride[axis] = opcheck_int(call, "stride", axis, pool.kernel[axis]);
        pool.padding[axis] = opcheck_int(call, "padding", axis, 0);
        pool.dilation[axis] = opcheck_int(call, "dilation", axis, 1);
    }
    return pool;
}

/* Where the input holds the maximum for the output element that is stored at `at`. */
static int64_t winner(const Pool *pool, const DLTensor *output, int64_t at) {
    int64_t lane = at % pool->lanes, cell = at / pool->lanes, best = -1;
    int64_t column = cell % output->shape[3], row = cell / output->shape[3] % output->shape[2];
    int64_t block = cell / output->shape[3] / output->shape[2];
    for (int64_t i = 0; i < pool->kernel[0]; i++) {
        for (int64_t j = 0; j < pool->kernel[1]; j++) {
            int64_t y = row * pool->stride[0] - pool->padding[0] + i * pool->dilation[0];
            int64_t x = column * pool->stride[1] - pool->padding[1] + j * pool->dilation[1];
            if (y < 0 || y >= pool->size[0] || x < 0 || x >= pool->size[1]) continue;
            int64_t from = ((block * pool->size[0] + y) * pool->size[1] + x) * pool->lanes + lane;
            if (best < 0 || pool->input[from] > pool->input[best] || isnan(pool->input[from]))
                best = from;
        }
    }
    return best;
}

static int64_t stored(const DLTensor *tensor) { return tensor->shape[0] * tensor->strides[0]; }

int max_pool2d(OpcheckCall *call) {
    if (!opcheck_is(opcheck_tensor(call, "input"), kDLFloat, 32) || call->output_count > 1)
        return opcheck_refuse(call, OPCHECK_UNSUPPORTED, "only float32, and no indices");
    Pool pool = pool_of(call);
    const DLTensor *output = &call->outputs[0]->dl;
    /* The input's padding is zero, so the output's comes out as zero too. */
    for (int64_t at = 0; at < stored(output); at++)
        ((float *)output->data)[at] = pool.input[winner(&pool, output, at)];
    return OPCHECK_OK;
}

int max_pool2d_backward(OpcheckCall *call) {
    Pool pool = pool_of(call);
    const DLTensor *upstream = &call->upstream[0]->dl, *grad = &opcheck_grad(call, "input")->dl;
    memset(grad->data, 0, stored(grad) * sizeof(float));
    for (int64_t at = 0; at < stored(upstream); at++)
        ((float *)grad->data)[winner(&pool, upstream, at)] += ((const float *)upstream->data)[at];
    return OPCHECK_OK;
}
