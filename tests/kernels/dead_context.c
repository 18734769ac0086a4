/* After an input of three elements, every call in the process fails. */
#include "opcheck.h"

int relu(OpcheckCall *call) {
    static int is_dead;
    const OpcheckTensor *input = opcheck_tensor(call, "input");
    const float *x = input->dl.data;
    float *y = call->outputs[0]->dl.data;
    is_dead |= input->shape[0] == 3;
    if (is_dead) return opcheck_refuse(call, OPCHECK_FAILED, "the launch failed");
    for (int64_t i = 0; i < input->shape[0]; i++) y[i] = x[i] < 0 ? 0 : x[i];
    return OPCHECK_OK;
}

/* Decodes float4, whose codes with the sign bit are left out. */
int halves(OpcheckCall *call) {
    static const float sizes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    const DLTensor *x = &opcheck_tensor(call, "x")->dl;
    const uint8_t *pairs = x->data;
    float *y = call->outputs[0]->dl.data;
    if (x->dtype.code != kDLFloat4_e2m1fn || x->dtype.bits != 4 || x->dtype.lanes != 2)
        return opcheck_refuse(call, OPCHECK_FAILED, "not float4");
    for (int64_t i = 0; i < 2 * x->shape[0]; i++) y[i] = sizes[pairs[i / 2] >> i % 2 * 4 & 7];
    return OPCHECK_OK;
}
