/* Kernels for neg on float32, of which all but the first few misbehave. */
#include <math.h>
#include <unistd.h>

#include "opcheck.h"

const char *opcheck_layouts(void) { return "NC1HWC0 NDC1HWC0 FRACTAL_Z FRACTAL_NZ"; }

static int64_t stored(const OpcheckTensor *tensor) {
    return tensor->dl.ndim ? tensor->dl.shape[0] * tensor->dl.strides[0] : 1;
}

static float *result(OpcheckCall *call) { return call->outputs[0]->dl.data; }

static int negate(const OpcheckTensor *from, OpcheckTensor *to, int64_t skipped) {
    for (int64_t i = 0; i < stored(to); i++)
        if (i != skipped) ((float *)to->dl.data)[i] = -((float *)from->dl.data)[i];
    return OPCHECK_OK;
}

int neg(OpcheckCall *call) { return negate(opcheck_tensor(call, "input"), call->outputs[0], -1); }

int neg_backward(OpcheckCall *call) {
    return negate(call->upstream[0], opcheck_grad(call, "input"), -1);
}

/* It has no backward pass, and its plain name is libm's. */
int opcheck_sin(OpcheckCall *call) {
    const float *x = opcheck_tensor(call, "input")->dl.data;
    for (int64_t i = 0; i < stored(call->outputs[0]); i++) result(call)[i] = sinf(x[i]);
    return OPCHECK_OK;
}

/* It has no backward pass either, and is what `doctor` calls when no function is named. */
int relu(OpcheckCall *call) {
    const float *x = opcheck_tensor(call, "input")->dl.data;
    for (int64_t i = 0; i < stored(call->outputs[0]); i++) result(call)[i] = fmaxf(x[i], 0);
    return OPCHECK_OK;
}

int skips(OpcheckCall *call) { return negate(opcheck_tensor(call, "input"), call->outputs[0], 3); }

int overruns(OpcheckCall *call) {
    result(call)[stored(call->outputs[0])] = 0;
    return neg(call);
}

int strays(OpcheckCall *call) {
    result(call)[1 << 20] = 0;
    return neg(call);
}

int soils(OpcheckCall *call) {
    neg(call);
    result(call)[stored(call->outputs[0]) - 1] = 1;
    return OPCHECK_OK;
}

int scribbles(OpcheckCall *call) {
    neg(call);
    *(float *)opcheck_tensor(call, "input")->dl.data = 0;
    return OPCHECK_OK;
}

int accumulates(OpcheckCall *call) { return neg(call); }

int accumulates_backward(OpcheckCall *call) {
    OpcheckTensor *grad = opcheck_grad(call, "input");
    for (int64_t i = 0; i < stored(grad); i++)
        ((float *)grad->dl.data)[i] -= ((float *)call->upstream[0]->dl.data)[i];
    return OPCHECK_OK;
}

int refuses(OpcheckCall *call) { return opcheck_refuse(call, OPCHECK_FAILED, "bad alignment"); }

int hangs(OpcheckCall *call) { return pause() + neg(call); }
