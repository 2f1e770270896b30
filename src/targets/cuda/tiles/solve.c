/* Choosing layouts. Fixed ones spread to a fixed point, forwards before backwards; what is left
 * becomes strided. Where two layouts then meet, a search moves the border to where it costs least.
 *
 * Every step takes sites in the order of their hashes, so the order of the nodes does not matter.
 */
#include <stdlib.h>

#include "targets/cuda/tiles/inference.h"

enum {
    HASH_ROUNDS = 6,
    DEFAULT_VECTOR_BYTES = 8,
    /* A search ends after looking at this many options in vain, which bounds its time. A plain
     * chain has one at each step, so a border can still move far along it. */
    PATIENCE = 2000,
};

typedef struct {
    tj_site *site;
    tj_layout layout;
} choice;
typedef TJ_VEC(choice) choices;

typedef struct {
    tj_layout_problem *problem;
    int vector;
    tj_sites reached;
    choices options, undo; /* of one search */
} solver;

static void set_layout(const solver *s, tj_site *site, tj_layout layout)
{
    site->layout = layout;
    for (int i = 0; i < site->ports.count; i++) {
        tj_port *port = site->ports.at[i];
        port->layout = port->side == TJ_OWN_SIDE || !layout.kind
                           ? layout
                           : (port->side == TJ_NARROW_SIDE ? tj_narrow_layout : tj_wide_layout)(
                               layout, site->folding, s->problem->threads);
    }
}

static bool suits(const solver *s, const tj_site *site, tj_layout layout)
{
    bool fits = !site->is_fixed && tj_layout_fits(layout, site->value, s->problem->threads);
    for (int i = 0; fits && i < site->ports.count; i++)
        fits = site->ports.at[i]->side != TJ_OWN_SIDE
               || tj_layout_fits(layout, site->ports.at[i]->tile->value, s->problem->threads);
    return fits;
}

/* The layout of its site that gives a port this one, if the site can take it. */
static tj_layout layout_giving(const solver *s, const tj_port *port, tj_layout wanted)
{
    if (wanted.kind && port->side != TJ_OWN_SIDE)
        wanted = (port->side == TJ_NARROW_SIDE ? tj_wide_layout : tj_narrow_layout)(
            wanted, port->site->folding, s->problem->threads);
    return suits(s, port->site, wanted) ? wanted : (tj_layout){0};
}

/* A canonical order. */

static int by_hash(const void *a, const void *b)
{
    const tj_site *x = *(tj_site *const *)a, *y = *(tj_site *const *)b;
    return (x->hash > y->hash) - (x->hash < y->hash);
}

static int by_hash_of_site(const void *a, const void *b)
{
    return by_hash(&(*(tj_port *const *)a)->site, &(*(tj_port *const *)b)->site);
}

static uint64_t hash_with_users(const tj_site *site)
{
    uint64_t hash = site->hash;
    for (int i = 0; i < site->ports.count; i++) {
        const tj_ports *ports = &site->ports.at[i]->tile->ports;
        for (int k = 1; !site->ports.at[i]->user && k < ports->count; k++)
            hash += tj_hash(&ports->at[k]->operand, sizeof(int), ports->at[k]->site->hash);
    }
    return hash;
}

static void sort_sites(tj_layout_problem *problem)
{
    tj_sites *sites = &problem->sites;
    uint64_t *hashes = TJ_NEW(problem->arena, uint64_t, sites->count);
    for (int round = 0; round < HASH_ROUNDS; round++) {
        for (int i = 0; i < sites->count; i++)
            hashes[i] = hash_with_users(sites->at[i]);
        for (int i = 0; i < sites->count; i++)
            sites->at[i]->hash = hashes[i];
    }
    qsort(sites->at, (size_t)sites->count, sizeof(tj_site *), by_hash);
    for (int i = 0; i < sites->count; i++)
        for (int k = 0; k < sites->at[i]->ports.count; k++) {
            tj_ports *ports = &sites->at[i]->ports.at[k]->tile->ports;
            if (!sites->at[i]->ports.at[k]->user)
                qsort(ports->at + 1, (size_t)ports->count - 1, sizeof(tj_port *), by_hash_of_site);
        }
}

/* Spreading. */

static void reach(solver *s, tj_site *site, tj_layout layout)
{
    set_layout(s, site, layout);
    TJ_PUSH(s->problem->arena, s->reached, site);
}

/* Offers a site's layouts to the users of what it makes, or to the makers of what it uses. */
static void offer(solver *s, const tj_site *site, bool forwards)
{
    for (int i = 0; i < site->ports.count; i++) {
        const tj_port *own = site->ports.at[i];
        const tj_ports *ports = &own->tile->ports;
        if (forwards == !!own->user)
            continue;
        for (int k = forwards; k < (forwards ? ports->count : 1); k++) {
            tj_layout layout = layout_giving(s, ports->at[k], own->layout);
            if (layout.kind && !ports->at[k]->site->layout.kind)
                reach(s, ports->at[k]->site, layout);
        }
    }
}

static void spread_from(solver *s, int first)
{
    for (int forward = first, backward = first; backward < s->reached.count;) {
        bool forwards = forward < s->reached.count;
        offer(s, s->reached.at[forwards ? forward++ : backward++], forwards);
    }
}

/* The largest first, since the vectors along a matrix follow from it. */
static tj_site *next_undecided(const solver *s)
{
    tj_site *largest = NULL;
    for (int i = 0; i < s->problem->sites.count; i++) {
        tj_site *site = s->problem->sites.at[i];
        if (!site->layout.kind
            && (!largest || tj_tile_size(site->value) > tj_tile_size(largest->value)))
            largest = site;
    }
    return largest;
}

static bool allows_vector(const solver *s, const tj_value *tile)
{
    int size = tj_tile_size(tile);
    return s->vector * tj_elem_size(tile->type.elem) <= DEFAULT_VECTOR_BYTES
           && s->vector * s->problem->threads <= size && size % s->vector == 0;
}

/* Makes the undecided sites strided; returns false, and undoes that, if the vector is too wide. */
static bool decide_the_rest(solver *s)
{
    int first = s->reached.count;
    for (tj_site *site; (site = next_undecided(s));) {
        reach(s, site, tj_strided_for(tj_tile_size(site->value), s->vector));
        spread_from(s, s->reached.count - 1);
    }
    bool allowed = true;
    for (int i = first; i < s->reached.count; i++) {
        const tj_site *site = s->reached.at[i];
        allowed &= site->layout.kind != TJ_STRIDED || allows_vector(s, site->value);
    }
    if (allowed || s->problem->vector || s->vector == 1)
        return true;
    while (s->reached.count > first)
        set_layout(s, s->reached.at[--s->reached.count], (tj_layout){0});
    return false;
}

/* Searching. */

static double cost_of_tile(const tj_tile *tile)
{
    int layouts = 0;
    for (int i = 1; i < tile->ports.count; i++) {
        tj_layout layout = tile->ports.at[i]->layout;
        bool is_new = layout.kind;
        for (int k = 0; k < i && is_new; k++)
            is_new = !tj_same_layout(tile->ports.at[k]->layout, layout);
        layouts += is_new;
    }
    return layouts * tile->cost;
}

/* All of the cost that a site's layout bears on. */
static double cost_around(const tj_site *site)
{
    double cost = 0;
    for (int i = 0; i < site->ports.count; i++) {
        const tj_port *port = site->ports.at[i];
        bool is_new = true;
        for (int k = 0; k < i; k++)
            is_new &= site->ports.at[k]->tile != port->tile;
        cost +=
            (is_new ? cost_of_tile(port->tile) : 0) + (port->layout.kind ? 0 : site->exchange_cost);
    }
    return cost;
}

static double change_in_cost(const solver *s, choice c)
{
    tj_layout old = c.site->layout;
    double before = cost_around(c.site);
    set_layout(s, c.site, c.layout);
    double after = cost_around(c.site);
    set_layout(s, c.site, old);
    return after - before;
}

static void add_option(solver *s, choices *list, choice c)
{
    if (!c.layout.kind || c.site->has_moved || tj_same_layout(c.layout, c.site->layout))
        return;
    for (int i = 0; i < list->count; i++)
        if (list->at[i].site == c.site && tj_same_layout(list->at[i].layout, c.layout))
            return;
    TJ_PUSH(s->problem->arena, *list, c);
}

/* Takes the best option, even a bad one, and lists how its neighbours could follow. */
static double move_next(solver *s)
{
    int best = 0;
    double least = change_in_cost(s, s->options.at[0]);
    for (int i = 1; i < s->options.count; i++) {
        double change = change_in_cost(s, s->options.at[i]);
        best = change < least ? i : best;
        least = change < least ? change : least;
    }
    tj_site *site = s->options.at[best].site;
    TJ_PUSH(s->problem->arena, s->undo, (choice){site, site->layout});
    set_layout(s, site, s->options.at[best].layout);
    site->has_moved = true;
    int kept = 0;
    for (int i = 0; i < s->options.count; i++)
        if (s->options.at[i].site != site)
            s->options.at[kept++] = s->options.at[i];
    s->options.count = kept;
    for (int i = 0; i < site->ports.count; i++) {
        const tj_port *own = site->ports.at[i];
        for (int k = 0; k < own->tile->ports.count; k++) {
            const tj_port *other = own->tile->ports.at[k];
            add_option(s, &s->options, (choice){other->site, layout_giving(s, other, own->layout)});
        }
    }
    return least;
}

/* Floods a layout outwards from one site, and keeps the moves up to where the cost was lowest. */
static bool improves(solver *s, choice start)
{
    s->options.count = s->undo.count = 0;
    add_option(s, &s->options, start);
    double change = 0, least = 0;
    int kept = 0;
    for (int in_vain = 0; s->options.count && in_vain < PATIENCE;) {
        in_vain += s->options.count;
        change += move_next(s);
        in_vain = change < least ? 0 : in_vain;
        kept = change < least ? s->undo.count : kept;
        least = change < least ? change : least;
    }
    for (int i = 0; i < s->undo.count; i++) {
        s->undo.at[i].site->has_moved = false;
        if (i >= kept)
            set_layout(s, s->undo.at[i].site, s->undo.at[i].layout);
    }
    return kept;
}

static bool improves_site(solver *s, tj_site *site)
{
    choices starts = {0};
    for (int i = 0; i < site->ports.count; i++) {
        const tj_port *own = site->ports.at[i];
        const tj_value *value = own->tile->value;
        for (int k = 0; k < own->tile->ports.count; k++)
            add_option(s, &starts,
                       (choice){site, layout_giving(s, own, own->tile->ports.at[k]->layout)});
        tj_layout strided = tj_strided_for(tj_tile_size(value), s->vector);
        add_option(s, &starts, (choice){site, layout_giving(s, own, strided)});
        add_option(s, &starts, (choice){site, layout_giving(s, own, tj_wgmma_layout(value))});
    }
    bool improved = false;
    for (int i = 0; i < starts.count; i++)
        improved |= improves(s, starts.at[i]);
    return improved;
}

void tj_solve_layouts(tj_layout_problem *problem)
{
    solver s = {problem, problem->vector ? problem->vector : DEFAULT_VECTOR_BYTES};
    if (!problem->sites.count)
        return;
    sort_sites(problem);
    for (int i = 0; i < problem->sites.count; i++)
        if (problem->sites.at[i]->is_fixed)
            reach(&s, problem->sites.at[i], problem->sites.at[i]->layout);
    spread_from(&s, 0);
    bool has_rest = next_undecided(&s);
    while (!decide_the_rest(&s))
        s.vector /= 2;
    s.vector = has_rest || problem->vector ? s.vector : 1;
    for (bool improved = true; improved;) {
        improved = false;
        for (int i = 0; i < problem->sites.count; i++)
            if (cost_around(problem->sites.at[i]) > 0)
                improved |= improves_site(&s, problem->sites.at[i]);
    }
}
