/* Graphs. A graph is its own executable form. */
#include "stream.h"

CUDA_ENTRY(cuGraphGetNodes, cuGraphGetNodes, 10000, const struct sim_graph *graph, void *nodes, size_t *count)
{
    *count = graph->nodes;
    return nodes ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUDA_ENTRY(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, struct sim_graph **executable,
           struct sim_graph *graph, unsigned long long flags)
{
    (void)flags;
    *executable = graph;
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuGraphLaunch, cuGraphLaunch, 10000, const struct sim_graph *graph, void *stream)
{
    return sim_enqueue(stream, false, graph->duration);
}

CUDA_PER_THREAD_ENTRY(cuGraphLaunch, cuGraphLaunch_ptsz, 10000, const struct sim_graph *graph, void *stream)
{
    return sim_enqueue(stream, true, graph->duration);
}
