/** Examples that need no tool, so they run on any host. The host's own come before them. */
export const EXAMPLES = [
  {
    title: "What is on this host?",
    mode: "lma",
    source: `# lma has no verbs of its own: it calls whatever this host has.
PLANES
DISCOVER "{{about}}"
`,
    inputs: { about: "" },
  },
  {
    title: "Slots and WHEN",
    mode: "lma",
    source: `# In a string a slot is text. Anywhere else it is the whole value.
SET reply = { "to": "{{order.customer}}", "items": {{order.items}} }
PRINT "{{order.customer}} ordered {{order.items.length}} items"

WHEN order.total > 100 THEN RETURN { "review": {{reply}} }
RETURN reply
`,
    inputs: { order: { customer: "Ada", items: ["lamp", "desk"], total: 240 } },
  },
  {
    title: "Validate rows",
    mode: "luma",
    source: `// Luma checks the whole program before it runs, and every input against its schema.
schema Order {
  customer: string @minLength(1)
  status: enum["open", "paid"]
  total: float @min(0)
}

input orders: Order[]

paid = filter(orders, o => o.status == "paid")
print("{len(paid)} of {len(orders)} orders are paid")
return {revenue: math.sum(map(paid, o => o.total))}
`,
    inputs: {
      orders: [
        { customer: "Ada", status: "paid", total: 240 },
        { customer: "Grace", status: "open", total: 75.5 },
      ],
    },
  },
];
