/* The methods of the kubelet's v1beta1 DevicePlugin service, for one resource. */
#pragma once
#include "grpc/connection.h"
#include "kubelet/device_plugin.pb-c.h"
#include "kubelet/node.h"

struct offer {
    const struct node *node;
    const struct resource *resource;
};

/* `offer` must outlive the service. */
struct grpc_service service_of(struct offer *offer);

Plugin__Options service_options(void);
