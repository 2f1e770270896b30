/* Everything that a plugin needs. examples/plugin is a whole one. */
#ifndef TRIJET_PLUGIN_H
#define TRIJET_PLUGIN_H

#include "trijet/builder.h"
#include "trijet/flow.h"
#include "trijet/jet.h"
#include "trijet/ops.h"
#include "trijet/text.h"

/* A plugin defines this, and registers what it adds. It is called once for each registry. */
__attribute__((visibility("default"))) tj_status trijet_plugin(tj_registry *registry);

#endif
