/* Takes Vulkan device memory in 256 MiB steps, up to 12 GiB, and prints "HEAP_MIB GRANTED_MIB REGAINED_MIB",
 * the last after freeing it all and filling again. Exits 77 where Vulkan has no NVIDIA device. */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan.h>

#define VK(name) ((PFN_##name)dlsym(loader, #name))

enum { STEP_MIB = 256, MOST_STEPS = 48, NVIDIA = 0x10de, SKIP = 77 };

static void *loader;

static VkPhysicalDevice find_card(void)
{
    VkInstance instance;
    VkPhysicalDevice cards[16];
    uint32_t count = 16;
    VkInstanceCreateInfo wishes = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    loader = dlopen("libvulkan.so.1", RTLD_NOW);
    if (!loader || VK(vkCreateInstance)(&wishes, NULL, &instance) != VK_SUCCESS ||
        VK(vkEnumeratePhysicalDevices)(instance, &count, cards) < 0)
        return NULL;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceProperties properties;
        VK(vkGetPhysicalDeviceProperties)(cards[i], &properties);
        if (properties.vendorID == NVIDIA)
            return cards[i];
    }
    return NULL;
}

static int fill_and_free(VkDevice device, uint32_t type)
{
    VkDeviceMemory blocks[MOST_STEPS];
    VkMemoryAllocateInfo request = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, STEP_MIB << 20, type};
    int count = 0;
    while (count < MOST_STEPS && VK(vkAllocateMemory)(device, &request, NULL, &blocks[count]) == VK_SUCCESS)
        count++;
    for (int i = 0; i < count; i++)
        VK(vkFreeMemory)(device, blocks[i], NULL);
    return count * STEP_MIB;
}

int main(void)
{
    VkPhysicalDevice card = find_card();
    if (!card)
        return SKIP;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo wishes = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                 .queueCreateInfoCount = 1,
                                 .pQueueCreateInfos = &queue};
    VkDevice device;
    VkPhysicalDeviceMemoryProperties memory;
    VkResult result = VK(vkCreateDevice)(card, &wishes, NULL, &device);
    if (result != VK_SUCCESS)
        errx(1, "vkCreateDevice gave %d", result);
    VK(vkGetPhysicalDeviceMemoryProperties)(card, &memory);
    uint32_t type = 0;
    while (!(memory.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT))
        type++;
    int granted = fill_and_free(device, type);
    printf("%d %d %d\n", (int)(memory.memoryHeaps[memory.memoryTypes[type].heapIndex].size >> 20), granted,
           fill_and_free(device, type));
    return 0;
}
