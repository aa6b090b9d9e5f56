/* The FMI 2.0 functions around a policy that tfrl wrote. fmu_variables.h says which.
 *
 * An output that is read after the inputs were set is the answer to those inputs, and a step then keeps it. So a master
 * may read the action before the step or after it, and neither adds a delay.
 */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef enum { FLOAT, INT32, UINT8, FLAG } Storage; /* a FLAG is a float that FMI sees as a Boolean */
typedef enum { INPUT, STATE, OUTPUT } Role;
typedef struct {
    Storage storage;
    Role role;
    size_t offset; /* in the policy's inputs or outputs */
    int start;
} Variable;

#include "fmu_variables.h"
#include "fmi2Functions.h"

typedef struct {
    Inputs in;
    Outputs out;
    int is_answered, has_started;
    fmi2CallbackLogger logger;
    fmi2ComponentEnvironment environment;
    char name[];
} Controller;

static const size_t COUNT = sizeof VARIABLES / sizeof *VARIABLES;

static fmi2Status refuse(Controller *c, const char *message) {
    if (c->logger) c->logger(c->environment, c->name, fmi2Error, "logStatusError", "%s", message);
    return fmi2Error;
}

static void store(Controller *c, const Variable *v, double value) {
    char *place = (char *)&c->in + v->offset;
    if (v->storage == INT32) *(int32_t *)place = (int32_t)value;
    else if (v->storage == UINT8) *(uint8_t *)place = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    else *(float *)place = (float)value;
    c->is_answered = 0;
}

static int is_of(fmi2ValueReference reference, Storage storage) {
    if (reference >= COUNT) return 0;
    return VARIABLES[reference].storage == storage || (storage == INT32 && VARIABLES[reference].storage == UINT8);
}

static fmi2Status set(Controller *c, fmi2ValueReference reference, Storage storage, double value) {
    if (!is_of(reference, storage)) return refuse(c, "No variable of this type has that value reference.");
    const Variable *v = &VARIABLES[reference];
    if (v->role == OUTPUT || (v->role == STATE && c->has_started)) return refuse(c, "Only inputs can be set now.");
    store(c, v, value);
    return fmi2OK;
}

static fmi2Status get(Controller *c, fmi2ValueReference reference, Storage storage, double *value) {
    if (!is_of(reference, storage)) return refuse(c, "No variable of this type has that value reference.");
    const Variable *v = &VARIABLES[reference];
    if (v->role == OUTPUT && !c->is_answered) {
        ACT(&c->in, &c->out);
        c->is_answered = 1;
    }
    const char *place = (v->role == OUTPUT ? (char *)&c->out : (char *)&c->in) + v->offset;
    if (v->storage == INT32) *value = *(const int32_t *)place;
    else if (v->storage == UINT8) *value = *(const uint8_t *)place;
    else *value = *(const float *)place;
    return fmi2OK;
}

#define ACCESSORS(Type, storage) \
    fmi2Status fmi2Set##Type(fmi2Component c, const fmi2ValueReference references[], size_t count, \
                             const fmi2##Type values[]) { \
        for (size_t i = 0; i < count; i++) \
            if (set(c, references[i], storage, values[i])) return fmi2Error; \
        return fmi2OK; \
    } \
    fmi2Status fmi2Get##Type(fmi2Component c, const fmi2ValueReference references[], size_t count, \
                             fmi2##Type values[]) { \
        for (size_t i = 0; i < count; i++) { \
            double value = 0; \
            if (get(c, references[i], storage, &value)) return fmi2Error; \
            values[i] = (fmi2##Type)value; \
        } \
        return fmi2OK; \
    }

ACCESSORS(Real, FLOAT)
ACCESSORS(Integer, INT32)
ACCESSORS(Boolean, FLAG)

fmi2Status fmi2DoStep(fmi2Component component, fmi2Real time, fmi2Real seconds, fmi2Boolean is_final) {
    Controller *c = component;
    /* A master that subtracts one time from the next loses digits as the time grows. */
    if (!(fabs(seconds - STEP_SECONDS) <= 1e-6 * STEP_SECONDS + 1e-15 * fabs(time))) return refuse(c, WRONG_STEP);
    ACT(&c->in, &c->out);
    c->is_answered = 1;
#if HAS_STATE
    memcpy(c->in.state, c->out.next_state, sizeof c->in.state);
#endif
    return fmi2OK;
}

fmi2Status fmi2Reset(fmi2Component component) {
    Controller *c = component;
    for (size_t i = 0; i < COUNT; i++)
        if (VARIABLES[i].role != OUTPUT) store(c, &VARIABLES[i], VARIABLES[i].start);
    c->has_started = 0;
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean visible, fmi2Boolean logging) {
    Controller *c = name && callbacks ? calloc(1, sizeof *c + strlen(name) + 1) : NULL;
    if (!c) return NULL;
    strcpy(c->name, name);
    c->logger = callbacks->logger;
    c->environment = callbacks->componentEnvironment;
    if (type != fmi2CoSimulation || !guid || strcmp(guid, GUID)) {
        refuse(c, "This FMU is only for co-simulation, and with its own modelDescription.xml.");
        free(c);
        return NULL;
    }
    fmi2Reset(c);
    return c;
}

fmi2Status fmi2ExitInitializationMode(fmi2Component c) {
    ((Controller *)c)->has_started = 1;
    return fmi2OK;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }
const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }

#define NOTHING_TO_DO { return fmi2OK; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) NOTHING_TO_DO
fmi2Status fmi2Terminate(fmi2Component c) NOTHING_TO_DO
fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t count, const fmi2String names[]) NOTHING_TO_DO
fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start,
                               fmi2Boolean has_stop, fmi2Real stop) NOTHING_TO_DO

#define NO_STRINGS { return count ? refuse(c, "This FMU has no strings.") : fmi2OK; }
fmi2Status fmi2GetString(fmi2Component c, const fmi2ValueReference r[], size_t count, fmi2String v[]) NO_STRINGS
fmi2Status fmi2SetString(fmi2Component c, const fmi2ValueReference r[], size_t count, const fmi2String v[]) NO_STRINGS

/* The standard asks that these exist. modelDescription.xml says that none of them is offered. */
#define NOT_OFFERED { return refuse(c, "This FMU does not offer that function."); }
fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *state) NOT_OFFERED
fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate state) NOT_OFFERED
fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *state) NOT_OFFERED
fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate state, size_t *size) NOT_OFFERED
fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[], size_t size) NOT_OFFERED
fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *s) NOT_OFFERED
fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, const fmi2ValueReference unknown[], size_t unknowns,
                                        const fmi2ValueReference known[], size_t knowns, const fmi2Real seed[],
                                        fmi2Real result[]) NOT_OFFERED
fmi2Status fmi2SetRealInputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
                                       const fmi2Integer orders[], const fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
                                        const fmi2Integer orders[], fmi2Real values[]) NOT_OFFERED
fmi2Status fmi2CancelStep(fmi2Component c) NOT_OFFERED

#define NO_STATUS { return fmi2Discard; }
fmi2Status fmi2GetStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Status *value) NO_STATUS
fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Real *value) NO_STATUS
fmi2Status fmi2GetIntegerStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Integer *value) NO_STATUS
fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind, fmi2Boolean *value) NO_STATUS
fmi2Status fmi2GetStringStatus(fmi2Component c, const fmi2StatusKind kind, fmi2String *value) NO_STATUS
